package journal

import (
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
)

// Sent is a transaction that may have cost this node gas, until its receipt has been read.
type Sent struct {
	Hash common.Hash `json:"hash"`
	Time time.Time   `json:"time"`
	// Sender is the gas key. The transaction cost this node nothing if another sent it.
	Sender common.Address `json:"sender"`
}

// GasDay is the gas of one UTC day.
type GasDay struct {
	Day time.Time `json:"day"`
	Wei *big.Int  `json:"wei"`
}

func (j Journal) sentPrefix() string { return string(j) + "sent/" }
func (j Journal) gasPrefix() string  { return string(j) + "gas/" }

// NoteSent stores a transaction before it is broadcast.
func (j Journal) NoteSent(tx *store.Tx, sent Sent) error {
	return tx.Save(j.sentPrefix()+string(sent.Hash[:]), sent)
}

// Unpriced lists the transactions whose cost is not known yet.
func (j Journal) Unpriced(r store.Reader) ([]Sent, error) {
	return store.LoadAll[Sent](r, j.sentPrefix())
}

// Price adds a transaction's cost to its day, and forgets the transaction.
func (j Journal) Price(tx *store.Tx, sent Sent, wei *big.Int) error {
	tx.Delete(j.sentPrefix() + string(sent.Hash[:]))
	day := sent.Time.UTC().Truncate(24 * time.Hour)
	key := j.gasPrefix() + day.Format(time.DateOnly)
	gas, err := store.OrZero(store.Load[GasDay](tx, key))
	if err != nil || wei.Sign() == 0 {
		return err
	}
	if gas.Wei == nil {
		gas = GasDay{day, new(big.Int)}
	}
	gas.Wei.Add(gas.Wei, wei)
	return tx.Save(key, gas)
}

// Gas lists the days that cost some, oldest first.
func (j Journal) Gas(r store.Reader) ([]GasDay, error) {
	return store.LoadAll[GasDay](r, j.gasPrefix())
}
