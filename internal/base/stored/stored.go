// Package stored encodes the JSON files that programs of different versions share.
//
// It adds two things to encoding/json. Bytes that are not UTF-8, which a file's
// name may hold, survive: each is written as U+FFFD and two hexadecimal digits.
// And the fields that only a later program knows can be carried over.
package stored

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

const mark = string(utf8.RuneError)

// Marshal encodes v.
func Marshal(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(data, []byte(mark)) && !bytes.Contains(data, []byte(`\ufffd`)) {
		return data, nil
	}
	return json.Marshal(rewritten(reflect.ValueOf(v), escape).Interface())
}

// Unmarshal decodes what Marshal wrote into what v points to.
func Unmarshal(data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if bytes.Contains(data, []byte(mark)) {
		rewrite(reflect.ValueOf(v).Elem(), unescape)
	}
	return err
}

func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError {
			size = 1
			fmt.Fprintf(&out, "%s%02x", mark, text[0])
		} else {
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

func unescape(text string) string {
	parts := strings.Split(text, mark)
	for i, part := range parts[1:] {
		if b, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(b) == 1 {
			parts[i+1] = string(b) + part[2:]
		} else {
			parts[i+1] = mark + part
		}
	}
	return strings.Join(parts, "")
}

// rewritten returns a copy of v whose strings are changed.
func rewritten(v reflect.Value, change func(string) string) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	rewrite(copied, change)
	return copied
}

// rewrite changes the strings that are reached through exported fields, pointers, slices and maps.
// It points v at copies of those, since others may share them.
func rewrite(v reflect.Value, change func(string) string) {
	if v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			rewrite(v.Field(i), change)
		}
		return
	}
	if !v.CanSet() || v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.String:
		if v.Type() == reflect.TypeFor[string]() {
			v.SetString(change(v.String()))
		}
	case reflect.Pointer:
		v.Set(rewritten(v.Elem(), change).Addr())
	case reflect.Slice:
		items := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(items, v)
		for i := range items.Len() {
			rewrite(items.Index(i), change)
		}
		v.Set(items)
	case reflect.Map:
		pairs := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			pairs.SetMapIndex(rewritten(key, change), rewritten(value, change))
		}
		v.Set(pairs)
	}
}
