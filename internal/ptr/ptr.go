// Package ptr makes and reads the pointers that stand for optional values.
package ptr

// OrZero returns p, or a pointer to a zero value if p is nil.
func OrZero[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}

// If is nil unless the condition holds.
func If[T any](holds bool, value T) *T {
	if !holds {
		return nil
	}
	return &value
}

// NonEmpty is nil for empty text.
func NonEmpty(text string) *string { return If(text != "", text) }
