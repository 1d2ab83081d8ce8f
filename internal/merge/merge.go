// Package merge keeps a slice in order as it grows.
package merge

import "slices"

// Sorted adds sorted items to a sorted list. It works from the back, so that each old item moves once at most.
func Sorted[T any](list, fresh []T, compare func(a, b T) int) []T {
	old := len(list)
	list = append(list, fresh...)
	if old == 0 {
		return list
	}
	for i, item := range slices.Backward(fresh) {
		at, _ := slices.BinarySearchFunc(list[:old], item, compare)
		copy(list[at+i+1:], list[at:old])
		list[at+i], old = item, at
	}
	return list
}
