//go:build !linux

package store

func (s *Store) limitResident() {}
