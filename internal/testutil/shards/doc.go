// Package shards tests ShardGroup and Spread through the public API.
package shards
