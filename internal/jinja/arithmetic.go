package jinja

import (
	"math"
	"math/big"
	"slices"
)

func (m *machine) badOperands(operator string, a, b Value) *Error {
	m.defined(a)
	m.defined(b)
	if is[view](a) || is[view](b) || is[*date](a) && is[*date](b) {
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
			a, b = m.escapeHTML(a), m.escapeHTML(b)
		}
		x, y := m.text(a), m.text(b)
		m.reserve(1, len(x)+len(y))
		return like(a, str(x+y))
	case operator == "+":
		x, _ := a.(*List)
		if y, _ := b.(*List); x != nil && y != nil && (x.kind == plainList) == (y.kind == plainList) {
			m.reserve(len(x.Items)+len(y.Items)+3, slotBytes)
			return &List{Items: slices.Concat(x.Items, y.Items), kind: min(x.kind, tuple), owned: true}
		}
	case operator == "*" && isNumber(a):
		return m.binary(b, operator, a)
	case operator == "*" && isText(a):
		return like(a, str(m.repeat(m.text(a), m.needInt(b))))
	case operator == "*" && is[*List](a):
		l, count := a.(*List), max(m.needInt(b), 0)
		m.reserve(count, len(l.Items)*slotBytes)
		return &List{Items: slices.Repeat(l.Items, count), kind: min(l.kind, tuple), owned: true}
	}
	panic(m.badOperands(operator, a, b))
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

func (m *machine) nonZero(isZero bool) {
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
	m.nonZero(y.Sign() == 0)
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
	return m.integer(either(operator == "%", rest, z))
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
	if m.nonZero(y == 0); operator == "/" {
		return x / y
	}
	_, above := math.Frexp(x / y)
	m.spend(max(above, 0) + either(math.IsInf(x/y, 0), 2000, 0)) // Mod takes a round for each bit of the quotient
	rest := math.Mod(x, y)
	quotient := (x - rest) / y
	if rest == 0 {
		rest = math.Copysign(0, y)
	} else if (y < 0) != (rest < 0) {
		rest, quotient = rest+y, quotient-1
	}
	if operator == "%" {
		return rest
	} else if quotient == 0 {
		return math.Copysign(0, x/y)
	}
	floor := math.Floor(quotient)
	return either(quotient-floor > 0.5, floor+1, floor)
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
	m.checkBits(4 * max(digits, -digits))
	m.spend(20 + max(digits, -digits) + exact.Num().BitLen() + exact.Denom().BitLen())
	scale := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(digits, -digits))), nil))
	if digits < 0 {
		scale.Inv(scale)
	}
	exact.Mul(exact, scale)
	whole, rest := new(big.Int).DivMod(exact.Num(), exact.Denom(), new(big.Int))
	if half := rest.Lsh(rest, 1).Cmp(exact.Denom()); half > 0 || half == 0 && whole.Bit(0) == 1 {
		whole.Add(whole, big.NewInt(1))
	}
	if exact.SetInt(whole).Quo(exact, scale); !isFloat {
		return m.integer(exact.Num())
	}
	rounded, _ := exact.Float64()
	return Float(math.Copysign(m.finite(rounded), float64(f)))
}

// Go's Pow and Log are often off by a last digit, which a template prints. The
// C library that Python calls all but always gives the nearest float, and so do
// power and ln, by working with more bits.
const precision = 160

func precise(f float64) *big.Float { return big.NewFloat(f).SetPrec(precision) }

func (m *machine) power(x, y float64) float64 {
	rough := math.Pow(x, y)
	if math.IsInf(x, 0) || math.IsInf(y, 0) || math.IsNaN(x) || math.IsNaN(y) {
		return rough
	} else if math.IsNaN(rough) {
		m.refuse("a complex number")
	}
	if m.finite(rough) == 0 || y == 0 {
		return rough
	}
	z := m.preciseLog(math.Abs(x))
	// Dropping the last bits, which are noise, lets a result that lies between two floats round to the even one.
	f, _ := m.preciseExp(z.Mul(z, precise(y))).SetPrec(110).Float64()
	return math.Copysign(f, rough)
}

func (m *machine) ln(x float64) float64 {
	if x <= 0 {
		m.fail("a logarithm needs a number above zero")
	}
	f, _ := m.preciseLog(m.finite(x)).Float64()
	return f
}

// preciseExp sums the series for z / 2^20, and squares the sum 20 times.
func (m *machine) preciseExp(z *big.Float) *big.Float {
	m.spend(150)
	small, term, sum := new(big.Float).SetMantExp(z, -20), precise(1), precise(1)
	for i := 1.0; i < 14; i++ {
		sum.Add(sum, term.Quo(term.Mul(term, small), precise(i)))
	}
	for range 20 {
		sum.Mul(sum, sum)
	}
	return sum
}

// preciseLog improves Go's logarithm by Newton's method.
func (m *machine) preciseLog(x float64) *big.Float {
	y := precise(math.Log(x))
	for range 2 {
		ratio := precise(x)
		y.Add(y, ratio.Sub(ratio.Quo(ratio, m.preciseExp(y)), precise(1)))
	}
	return y
}
