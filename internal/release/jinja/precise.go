package jinja

import (
	"math"
	"math/big"
)

// Go's Pow and Log are often off by a last digit, which a template prints. The
// C library that Python calls all but always gives the nearest float, and so do
// power and ln, by working with more bits.
const precision = 160

func precise(f float64) *big.Float { return big.NewFloat(f).SetPrec(precision) }

func (m *machine) power(x, y float64) float64 {
	rough := math.Pow(x, y)
	if math.IsInf(x, 0) || math.IsInf(y, 0) || math.IsNaN(x) || math.IsNaN(y) {
		return rough
	}
	if math.IsNaN(rough) {
		m.refuse("a complex number")
	}
	if m.finite(rough) == 0 || y == 0 {
		return rough
	}
	z := m.preciseLog(math.Abs(x))
	z.Mul(z, precise(y))
	// Dropping the last bits, which are noise, lets a result that lies between two floats round to the even one.
	f, _ := m.preciseExp(z).SetPrec(110).Float64()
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
	small := new(big.Float).SetMantExp(z, -20)
	term := precise(1)
	sum := precise(1)
	for i := 1.0; i < 14; i++ {
		term.Mul(term, small)
		term.Quo(term, precise(i))
		sum.Add(sum, term)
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
		correction := precise(x)
		correction.Quo(correction, m.preciseExp(y))
		correction.Sub(correction, precise(1))
		y.Add(y, correction)
	}
	return y
}
