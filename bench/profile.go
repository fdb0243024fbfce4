package main

import (
	"bytes"
	"errors"
	"os"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

// A profiler merges the CPU profiles of several runs.
type profiler struct{ runs []*bytes.Buffer }

// startProfile profiles this process until stop is called.
func (p *profiler) startProfile() (stop func(), err error) {
	run := new(bytes.Buffer)
	p.runs = append(p.runs, run)
	return pprof.StopCPUProfile, pprof.StartCPUProfile(run)
}

func (p *profiler) save(file string) error {
	if len(p.runs) == 0 {
		return errors.New("nothing to profile: no workload ran rxlock")
	}
	parts := make([]*profile.Profile, len(p.runs))
	for i, run := range p.runs {
		var err error
		parts[i], err = profile.Parse(run)
		if err != nil {
			return err
		}
	}
	merged, err := profile.Merge(parts)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := merged.Write(&out); err != nil {
		return err
	}
	return os.WriteFile(file, out.Bytes(), 0o644)
}
