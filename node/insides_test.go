package node

import (
	"reflect"

	"github.com/libp2p/go-libp2p/core/host"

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
