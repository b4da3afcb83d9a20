package stored

import (
	"bytes"
	"encoding/json"
	"fmt"
)

type (
	object map[string]json.RawMessage
	list   []json.RawMessage
)

// KeepUnknown returns next with the fields of old that T does not have. Both are
// encodings of a T. Items of a list are matched by the fields named in identity.
func KeepUnknown[T any](old, next []byte, identity ...string) []byte {
	strict := json.NewDecoder(bytes.NewReader(old))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(T)); err == nil {
		return next // every field is known
	}
	var value T
	if err := json.Unmarshal(old, &value); err != nil {
		return next
	}
	known, _ := json.Marshal(value) // it has just been decoded
	return carry(old, known, next, identity)
}

// carry adds to next what old has and known lacks, at any depth.
func carry(old, known, next json.RawMessage, identity []string) json.RawMessage {
	if objects, ok := decodeAll[object](old, known, next); ok && objects.next != nil {
		carryFields(objects, identity)
		next, _ = json.Marshal(objects.next) // it is made of valid JSON
	} else if lists, ok := decodeAll[list](old, known, next); ok && len(lists.old) == len(lists.known) {
		carryItems(lists, identity)
		next, _ = json.Marshal(lists.next)
	}
	return next
}

func carryFields(objects forms[object], identity []string) {
	for name, old := range objects.old {
		known := objects.known[name]
		next := objects.next[name]
		if known == nil && next == nil {
			objects.next[name] = old
		} else if known != nil && next != nil {
			objects.next[name] = carry(old, known, next, identity)
		}
	}
}

func carryItems(lists forms[list], identity []string) {
	index := map[string]int{}
	for i, item := range lists.known {
		index[identify(item, identity)] = i
	}
	for j, item := range lists.next {
		if i, found := index[identify(item, identity)]; found {
			lists.next[j] = carry(lists.old[i], lists.known[i], item, identity)
		}
	}
}

// forms is one value as it was stored, as much of that as this program knows, and as it is to be stored.
type forms[T object | list] struct{ old, known, next T }

// decodeAll reports whether all three forms are a T.
func decodeAll[T object | list](old, known, next []byte) (f forms[T], ok bool) {
	if err := json.Unmarshal(old, &f.old); err != nil {
		return f, false
	}
	if err := json.Unmarshal(known, &f.known); err != nil {
		return f, false
	}
	err := json.Unmarshal(next, &f.next)
	return f, err == nil
}

func identify(item json.RawMessage, identity []string) (name string) {
	var fields object
	_ = json.Unmarshal(item, &fields) // an item that is no object has no fields to carry
	for _, field := range identity {
		name += fmt.Sprintf("%s,", fields[field])
	}
	return name
}
