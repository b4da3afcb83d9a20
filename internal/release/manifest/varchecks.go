package manifest

import (
	"errors"
	"fmt"

	"holdfast/internal/release/jinja"
)

// varCheck is an entry of var_checks, ready to be tried.
type varCheck struct {
	variable, mustBe string
	// test prints something if the variable is sound.
	test *jinja.Template
}

func (c *Component) addCheck(at place, variable string, declared VarCheck) {
	if !c.Has(variable) {
		at.Errorf("there is no variable %.64q to check\n%s", variable, c.Suggest(variable))
		return
	}
	if declared.Test == "" || declared.MustBe == "" {
		at.Errorf("a check of a variable needs test and must_be\n" +
			"write it as {test: port is integer, must_be: a number}")
		return
	}
	test, err := jinja.Parse("test", []byte("{% if "+declared.Test+" %}sound{% endif %}"))
	if err != nil {
		at.Key("test").Errorf("test: %v\nwrite a Jinja expression, with no braces around it", errors.Unwrap(err))
		return
	}
	c.checks = append(c.checks, varCheck{variable, declared.MustBe, test})
}

// checkVariables tries the var_checks of every component, and reports each failure where the variable is written.
func (m *Manifest) checkVariables(x Expander) error {
	var errs []error
	for _, c := range m.Components {
		for _, check := range c.checks {
			sound, fromHost, err := x.Test(check.test, c)
			if sound || errors.Is(err, ErrGuessed) {
				continue
			}
			at, _ := c.variableAt(check.variable)
			if err == nil {
				err = blame(fromHost, fmt.Errorf("%s must be %s", check.variable, check.mustBe))
			} else {
				err = fmt.Errorf("%s must be %s, and cannot be checked: %w", check.variable, check.mustBe, err)
			}
			errs = append(errs, fmt.Errorf("%s: %s: %w", at.Where(), c.ID, err))
		}
	}
	return errors.Join(errs...)
}
