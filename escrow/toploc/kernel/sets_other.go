//go:build !amd64 && !arm64

package kernel

func available() []instructionSet { return []instructionSet{portable} }
