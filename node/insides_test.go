package node

import (
	"bytes"
	"context"
	"encoding/binary"
	"reflect"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/internal/store"
	"hanse/node/call/buy"
)

// P2PHost lets tests walk every protocol.
func (n *Node) P2PHost() host.Host { return n.host }

// Buyer lets benchmarks call as a library does.
func (n *Node) Buyer() *buy.Buyer { return n.buyer }

// LocalPatterns lists every route of the HTTP listener. A ServeMux does not say, so its tree is read.
func (n *Node) LocalPatterns() (patterns []string) {
	var walk func(reflect.Value)
	walk = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Pointer:
			walk(v.Elem())
		case reflect.Slice, reflect.Map:
			for _, item := range v.Seq2() {
				walk(item)
			}
		case reflect.Struct:
			if v.Type().Name() == "pattern" {
				patterns = append(patterns, v.FieldByName("str").String())
				return
			}
			for i := range v.NumField() {
				walk(v.Field(i))
			}
		}
	}
	walk(reflect.ValueOf(n.localRoutes).Elem().FieldByName("tree"))
	return patterns
}

// ExpireRecords deletes the records under the prefixes that would expire, and returns the size of the others.
func (n *Node) ExpireRecords(prefixes ...string) (size int, err error) {
	var dump bytes.Buffer
	if err := n.store.Dump(context.Background(), &dump); err != nil {
		return 0, err
	}
	err = n.store.Update(func(tx *store.Tx) error {
		for dump.Len() > 0 {
			var header struct {
				Key     uint16
				Value   uint32
				Expires uint64
			}
			if err := binary.Read(&dump, binary.BigEndian, &header); err != nil {
				return err
			}
			key, value := string(dump.Next(int(header.Key))), dump.Next(int(header.Value))
			switch {
			case !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
			case header.Expires != 0:
				tx.Delete(key)
			default:
				size += len(key) + len(value)
			}
		}
		return nil
	})
	return size, err
}
