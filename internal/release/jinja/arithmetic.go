package jinja

import (
	"math"
	"math/big"
	"slices"
)

func (m *machine) badOperands(operator string, a, b Value) *Error {
	m.needDefined(a)
	m.needDefined(b)
	bothDates := is[*date](a) && is[*date](b)
	if bothDates || is[view](a) || is[view](b) {
		m.refuse(operator + " on " + a.typeName() + " and " + b.typeName())
	}
	return m.failure("%s does not work on %s and %s", operator, a.typeName(), b.typeName())
}

// binary applies +, -, *, /, //, % or **.
func (m *machine) binary(a Value, operator string, b Value) Value {
	switch {
	case isNumber(a) && isNumber(b):
		if is[Float](a) || is[Float](b) {
			return Float(m.floatOp(m.needFloat(a), operator, m.needFloat(b)))
		}
		return m.intOp(a, operator, b)
	case operator == "%" && isText(a):
		return m.percent(a, b)
	case operator == "+" && isText(a) && isText(b):
		if is[markup](a) || is[markup](b) {
			a = m.escapeHTML(a)
			b = m.escapeHTML(b)
		}
		x := m.text(a)
		y := m.text(b)
		m.reserve(1, len(x)+len(y))
		return withClassOf(a, str(x+y))
	case operator == "+":
		x, _ := a.(*List)
		y, _ := b.(*List)
		if x != nil && y != nil && sameListType(x, y) {
			m.reserve(len(x.Items)+len(y.Items)+3, slotBytes)
			return &List{Items: slices.Concat(x.Items, y.Items), kind: x.kind.derived(), owned: true}
		}
	case operator == "*" && isNumber(a):
		return m.binary(b, operator, a)
	case operator == "*" && isText(a):
		return withClassOf(a, str(m.repeat(m.text(a), m.needInt(b))))
	case operator == "*" && is[*List](a):
		l := a.(*List)
		count := max(m.needInt(b), 0)
		m.reserve(count, len(l.Items)*slotBytes)
		return &List{Items: slices.Repeat(l.Items, count), kind: l.kind.derived(), owned: true}
	}
	panic(m.badOperands(operator, a, b))
}

// signed is Python's -n if negative is set, and otherwise its +n.
func (m *machine) signed(n Value, negative bool) Value {
	if negative {
		return m.binary(n, "*", Int(-1))
	}
	return m.binary(n, "*", Int(1))
}

func (m *machine) needFloat(v Value) float64 {
	if n, ok := asInt(v); ok {
		return float64(n)
	}
	switch v := v.(type) {
	case Float:
		return float64(v)
	case bigInt:
		f, _ := v.Float64()
		return m.finite(f)
	}
	panic(m.mismatch(v, "a number"))
}

func (m *machine) finite(f float64) float64 {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		m.fail("a number is too large, or is no number")
	}
	return f
}

// integer makes an Int where one is large enough.
func (m *machine) integer(n *big.Int) Value {
	if n.IsInt64() {
		return Int(n.Int64())
	}
	m.checkBits(n.BitLen())
	m.spend(2 + n.BitLen()/64)
	m.reserve(1, itemBytes+n.BitLen()/8)
	return bigInt{n}
}

func (m *machine) checkBits(bits int) {
	if bits > bitLimit {
		m.exceed("an integer passes the limit of 14,000 bits")
	}
}

// truncate is Python's int, for a float.
func (m *machine) truncate(f float64) Value {
	n, _ := big.NewFloat(m.finite(f)).Int(nil)
	return m.integer(n)
}

func (m *machine) checkDivisor(isZero bool) {
	if isZero {
		m.fail("division by zero")
	}
}

func (m *machine) intOp(a Value, operator string, b Value) Value {
	// Small numbers, which are nearly all, cannot overflow.
	if x, ok := a.(Int); ok && x == Int(int32(x)) {
		if y, ok := b.(Int); ok && y == Int(int32(y)) {
			switch operator {
			case "+":
				return x + y
			case "-":
				return x - y
			case "*":
				return x * y
			}
		}
	}
	m.spend(2)
	x, _ := asBig(a)
	y, _ := asBig(b)
	m.spend((x.BitLen() + y.BitLen()) / 64)
	z := new(big.Int)
	switch operator {
	case "+":
		return m.integer(z.Add(x, y))
	case "-":
		return m.integer(z.Sub(x, y))
	case "*":
		return m.integer(z.Mul(x, y))
	case "**":
		if y.Sign() < 0 {
			return Float(m.power(m.needFloat(a), m.needFloat(b)))
		}
		m.checkBits(max(x.BitLen()-1, 0) * min(m.needInt(b), bitLimit+1))
		return m.integer(z.Exp(x, y, nil))
	}
	m.checkDivisor(y.Sign() == 0)
	if operator == "/" {
		if x.BitLen() <= 53 && y.BitLen() <= 53 {
			return Float(m.needFloat(a) / m.needFloat(b))
		}
		m.spend(x.BitLen() + y.BitLen())
		f, _ := new(big.Rat).SetFrac(x, y).Float64()
		return Float(m.finite(f))
	}
	// Python rounds a quotient down, where Go rounds it towards zero.
	_, rest := z.QuoRem(x, y, new(big.Int))
	if rest.Sign() != 0 && rest.Sign() != y.Sign() {
		z.Sub(z, big.NewInt(1))
		rest.Add(rest, y)
	}
	if operator == "%" {
		return m.integer(rest)
	}
	return m.integer(z)
}

func (m *machine) floatOp(x float64, operator string, y float64) float64 {
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "**":
		return m.power(x, y)
	}
	m.checkDivisor(y == 0)
	if operator == "/" {
		return x / y
	}
	_, above := math.Frexp(x / y)
	m.spend(max(above, 0)) // Mod takes a round for each bit of the quotient
	if math.IsInf(x/y, 0) {
		m.spend(2000)
	}
	rest := math.Mod(x, y)
	quotient := (x - rest) / y
	if rest == 0 {
		rest = math.Copysign(0, y)
	} else if (y < 0) != (rest < 0) {
		rest += y
		quotient--
	}
	if operator == "%" {
		return rest
	}
	if quotient == 0 {
		return math.Copysign(0, x/y)
	}
	floor := math.Floor(quotient)
	if quotient-floor > 0.5 {
		return floor + 1
	}
	return floor
}

// round is Python's round: to the nearest, and from the middle to the even one.
func (m *machine) round(v Value, digits int) Value {
	exact := new(big.Rat)
	f, isFloat := v.(Float)
	if n, ok := asBig(v); ok {
		exact.SetInt(n)
	} else if exact.SetFloat64(m.needFloat(v)) == nil {
		return v
	}
	places := max(digits, -digits)
	m.checkBits(4 * places)
	m.spend(20 + places + exact.Num().BitLen() + exact.Denom().BitLen())
	powerOfTen := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(places)), nil)
	scale := new(big.Rat).SetInt(powerOfTen)
	if digits < 0 {
		scale.Inv(scale)
	}
	exact.Mul(exact, scale)
	whole, rest := new(big.Int).DivMod(exact.Num(), exact.Denom(), new(big.Int))
	rest.Lsh(rest, 1)
	half := rest.Cmp(exact.Denom())
	isOdd := whole.Bit(0) == 1
	if half > 0 || (half == 0 && isOdd) {
		whole.Add(whole, big.NewInt(1))
	}
	exact.SetInt(whole)
	exact.Quo(exact, scale)
	if !isFloat {
		return m.integer(exact.Num())
	}
	rounded, _ := exact.Float64()
	return Float(math.Copysign(m.finite(rounded), float64(f)))
}
