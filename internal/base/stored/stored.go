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

// Marshal encodes what v points to. Nothing else may use it meanwhile.
func Marshal(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(data, []byte(mark)) && !bytes.Contains(data, []byte(`\ufffd`)) {
		return data, nil
	}
	// The strings are escaped where they stand, and put back afterwards.
	originals := map[*string]string{}
	eachString(reflect.ValueOf(v), func(text *string) {
		if _, done := originals[text]; !done {
			originals[text] = *text
			*text = escape(*text)
		}
	})
	data, err = json.Marshal(v)
	for text, original := range originals {
		*text = original
	}
	return data, err
}

// Unmarshal decodes what Marshal wrote.
func Unmarshal(data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if bytes.Contains(data, []byte(mark)) {
		eachString(reflect.ValueOf(v), func(text *string) { *text = unescape(*text) })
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

// eachString visits the strings that are reached through pointers, exported fields and slices.
func eachString(v reflect.Value, visit func(*string)) {
	switch v.Kind() {
	case reflect.String:
		if v.CanSet() && v.Type() == reflect.TypeFor[string]() {
			visit(v.Addr().Interface().(*string))
		}
	case reflect.Pointer:
		eachString(v.Elem(), visit)
	case reflect.Struct:
		for i := range v.NumField() {
			eachString(v.Field(i), visit)
		}
	case reflect.Slice:
		for i := range v.Len() {
			eachString(v.Index(i), visit)
		}
	}
}
