//go:build !linux

package store

func prepareLog(string) {}
