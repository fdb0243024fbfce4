package child

import "runtime/debug"

// BuildFlags returns the flags with which "go build" finds the packages of the
// running program in the build cache. With any others it compiles them all
// again, the standard library included.
func BuildFlags() (flags []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if (s.Key == "-race" || s.Key == "-trimpath") && s.Value == "true" {
				flags = append(flags, s.Key)
			}
		}
	}
	return flags
}
