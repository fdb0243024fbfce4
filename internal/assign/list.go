package assign

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// The limits of a list.
const (
	MaxShardCount = 50_000
	MaxListBytes  = 16 << 20 // of its text, before compression
)

// A List is the shards of a group. It is immutable.
type List struct {
	Shards []string // sorted and distinct
	Hash   string   // equal for equal lists
}

// NewList returns the list of shards, which may be in any order and have duplicates.
func NewList(shards []string) *List {
	l := &List{Shards: slices.Compact(slices.Sorted(slices.Values(shards)))}
	l.Hash = hashText(l.formatText())
	return l
}

func hashText(text []byte) string {
	hash := sha256.Sum256(text)
	return fmt.Sprintf("%.8x", hash[:])
}

// formatText returns a line for each shard, with its name as a Go string literal in ASCII.
func (l *List) formatText() (text []byte) {
	for _, shard := range l.Shards {
		text = strconv.AppendQuoteToASCII(text, shard)
		text = append(text, '\n')
	}
	return text
}

// Encode returns the stored form of l, which is its text in gzip format. It fails if l exceeds a limit.
func (l *List) Encode() ([]byte, error) {
	text := l.formatText()
	if len(text) > MaxListBytes {
		return nil, fmt.Errorf("the names of the shards have %d bytes, and the limit is %d", len(text), MaxListBytes)
	}
	var encoded bytes.Buffer
	writer := gzip.NewWriter(&encoded)
	_, _ = writer.Write(text) // a bytes.Buffer has no errors
	_ = writer.Close()
	return encoded.Bytes(), nil
}

// DecodeList reverses [List.Encode].
func DecodeList(data string) (*List, error) {
	reader, err := gzip.NewReader(strings.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("the data is not in gzip format: %w", err)
	}
	text, err := io.ReadAll(io.LimitReader(reader, MaxListBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot decompress the data: %w", err)
	}
	lineCount := bytes.Count(text, []byte("\n"))
	if len(text) > MaxListBytes || lineCount > MaxShardCount {
		return nil, fmt.Errorf("the list exceeds %d shards or %d bytes", MaxShardCount, MaxListBytes)
	}
	shards := make([]string, 0, lineCount)
	for line := range strings.Lines(string(text)) {
		shard, err := strconv.Unquote(strings.TrimSuffix(line, "\n"))
		if err != nil {
			return nil, fmt.Errorf("line %d is not a quoted name: %w", len(shards)+1, err)
		}
		if len(shards) > 0 && shard <= shards[len(shards)-1] {
			return nil, fmt.Errorf("line %d is not in ascending order", len(shards)+1)
		}
		shards = append(shards, shard)
	}
	return &List{Shards: shards, Hash: hashText(text)}, nil
}
