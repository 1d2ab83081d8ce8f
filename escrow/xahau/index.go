package xahau

// AccountIndex is where the ledger keeps an account.
func AccountIndex(account Account) Hash { return Half([]byte("\x00a"), account[:]) }

// HooksIndex is where the ledger keeps an account's list of hooks.
func HooksIndex(account Account) Hash { return Half([]byte("\x00H"), account[:]) }

// DefinitionIndex is where the ledger keeps a hook's code and defaults.
func DefinitionIndex(hook Hash) Hash { return Half([]byte("\x00D"), hook[:]) }

// StateIndex is where the ledger keeps one entry of a hook's state.
func StateIndex(account Account, key, namespace Hash) Hash {
	return Half([]byte("\x00v"), account[:], key[:], namespace[:])
}

// FeesIndex is where the ledger keeps the reserves.
var FeesIndex = Half([]byte("\x00e"))

// StateKey pads a key of up to 32 bytes as the ledger does.
func StateKey(short []byte) (key Hash) {
	copy(key[len(key)-len(short):], short)
	return key
}
