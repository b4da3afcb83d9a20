package selector

import (
	"slices"
	"strings"
	"testing"
)

func TestWhichHostsMatch(t *testing.T) {
	labels := map[string]string{"customer": "acme", "model": "v2", "site": "Köln, Nord"}
	for text, want := range map[string]bool{
		"customer=acme":                      true,
		" customer = acme , model != v1\r\n": true,
		"customer=acme,model!=v2":            false,
		"customer=acm":                       false,
		"customer=ACME":                      false,
		"rack!=1":                            true,
		"rack=1":                             false,
		"model!=v1,model!=v3":                true,
		`site=Köln\, Nord`:                   true,
	} {
		s, err := Parse(text)
		if err != nil || s.Matches(labels) != want {
			t.Errorf("%q: want %t, got %v, %v", text, want, s, err)
		}
	}
}

func TestAMalformedSelectorIsRefusedWithItsFault(t *testing.T) {
	for text, words := range map[string]string{
		"":                                 "K=V or K!=V",
		"customer":                         "K=V or K!=V",
		"a=1,":                             "K=V or K!=V",
		"a=1,,b=2":                         "K=V or K!=V",
		"model!=v1,v2":                     "K=V or K!=V",
		"a==1":                             "K=V or K!=V",
		"=1":                               "a label's name",
		"a b=1":                            "a label's name",
		"a!!=1":                            "a label's name",
		"model!=":                          "no value for model",
		"a=\x1b[2J":                        "not plain text",
		"a=\xff":                           "not plain text",
		"a=" + strings.Repeat("x", 254):    "253 bytes",
		"a=1,a=2":                          "can match no host",
		"a=1,a!=1":                         "can match no host",
		strings.Repeat("a=1,", 16) + "b=1": "at most 16 terms",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: want %q, got %v", text, words, err)
		}
	}
}

func FuzzASelectorIsSpeltAsItIsRead(f *testing.F) {
	f.Add(`a=1\,2\\,b!=x\y=z`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(s.String()); err != nil || !slices.Equal(again, s) {
			t.Errorf("%q is %v, and then %v, %v", text, s, again, err)
		}
	})
}
