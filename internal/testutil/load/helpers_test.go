package load_test

import (
	"testing"
	"time"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

var withCaching = rxlock.WithCaching(time.Hour)
