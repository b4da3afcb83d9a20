package stored

import (
	"bytes"
	"encoding/json"
	"fmt"
)

type object map[string]json.RawMessage

// KeepUnknown returns next with the fields of old that T does not have. Both are
// encodings of a T. Items of a list are matched by the fields named in identity.
func KeepUnknown[T any](old, next []byte, identity ...string) []byte {
	var value T
	strict := json.NewDecoder(bytes.NewReader(old))
	strict.DisallowUnknownFields()
	if strict.Decode(new(T)) == nil || json.Unmarshal(old, &value) != nil {
		return next
	}
	known, _ := json.Marshal(value) // it has just been decoded
	return carry(old, known, next, identity)
}

// carry adds to next what old has and known lacks, at any depth.
func carry(old, known, next json.RawMessage, identity []string) json.RawMessage {
	if o, k, n, ok := decodeAll[object](old, known, next); ok && n != nil {
		for name, value := range o {
			if k[name] == nil && n[name] == nil {
				n[name] = value
			} else if k[name] != nil && n[name] != nil {
				n[name] = carry(value, k[name], n[name], identity)
			}
		}
		next, _ = json.Marshal(n)
	} else if o, k, n, ok := decodeAll[[]json.RawMessage](old, known, next); ok && len(o) == len(k) {
		index := map[string]int{}
		for i, item := range k {
			index[identify(item, identity)] = i
		}
		for j, item := range n {
			if i, found := index[identify(item, identity)]; found {
				n[j] = carry(o[i], k[i], item, identity)
			}
		}
		next, _ = json.Marshal(n)
	}
	return next
}

func decodeAll[T any](a, b, c []byte) (x, y, z T, ok bool) {
	ok = json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && json.Unmarshal(c, &z) == nil
	return x, y, z, ok
}

func identify(item json.RawMessage, identity []string) (name string) {
	var fields object
	_ = json.Unmarshal(item, &fields) // an item that is no object has no fields to carry
	for _, field := range identity {
		name += fmt.Sprintf("%s,", fields[field])
	}
	return name
}
