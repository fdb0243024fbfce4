package rxdebug_test

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock"
	"github.com/rxlock/rxlock/internal/testutil/testenv"
	"github.com/rxlock/rxlock/rxdebug"
)

func TestMain(m *testing.M) { testenv.RunMain(m) }

type jsonReport struct {
	Identity     string
	Connected    bool
	Time         time.Time
	Acquisitions []struct {
		Path, State, Token, Caller, Class string
		Since                             time.Time
		AgeSeconds                        float64 `json:"age_seconds"`
		Reentrant, Election               bool
	}
}

func serveRequest(c *rxlock.Client, request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	rxdebug.Handler(c).ServeHTTP(response, request)
	return response
}

func mustGet(env *testenv.Env, c *rxlock.Client, query string) string {
	env.Helper()
	response := serveRequest(c, httptest.NewRequest(http.MethodGet, "/?"+query, nil))
	require.Equal(env, http.StatusOK, response.Code)
	return response.Body.String()
}

func mustGetJSON(env *testenv.Env, c *rxlock.Client, query string) (report jsonReport) {
	env.Helper()
	require.NoError(env, json.Unmarshal([]byte(mustGet(env, c, "format=json&"+query)), &report))
	return report
}

var markupPattern = regexp.MustCompile(`(?s)<head>.*</head>|<[^>]*>`)

// mustGetText returns the text of a complete page, with one space between words and between cells.
func mustGetText(env *testenv.Env, c *rxlock.Client, query string) string {
	env.Helper()
	page := mustGet(env, c, query)
	require.True(env, strings.HasSuffix(strings.TrimSpace(page), "</html>"), "the template failed")
	text := markupPattern.ReplaceAllString(strings.ReplaceAll(page, "</td>", " "), "")
	return strings.Join(strings.Fields(html.UnescapeString(text)), " ")
}

func TestHolderWithFiftyWaitersIsTwoRows(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		l := c.Mutex("/orders/42", rxlock.WithClass("order"))
		h := env.MustHold(l)
		env.Sleep(time.Minute)
		env.StartAttempts(l, 50)
		env.Sleep(5 * time.Second)

		state := c.Snapshot()[0]
		text := mustGetText(env, c, "")
		require.Contains(env, text, "rxlock: a Connected to ZooKeeper. 1 hold and 50 waiters on 1 path")
		require.Contains(env, text, "Longest queue: /orders/42, with 50 waiters.")
		_, rows, _ := strings.Cut(text, "Token ")
		require.Equal(env, fmt.Sprintf("/orders/42 1 held 1m5s %s order %d 50 waiting 5s %s order", state.Holds[0].Caller, h.Token(), state.Waiters[0].Caller), rows)

		report := mustGetJSON(env, c, "")
		require.Equal(env, "a", report.Identity)
		require.True(env, report.Time.Equal(time.Now()))
		require.Len(env, report.Acquisitions, 51)
		require.Equal(env, strconv.FormatInt(h.Token(), 10), report.Acquisitions[0].Token)
		require.Contains(env, mustGet(env, c, "format=json"), fmt.Sprintf(
			`{"path":"/orders/42","state":"waiting","since":%q,"age_seconds":5,"caller":%q,"class":"order","reentrant":false,"election":false}`,
			state.Waiters[0].Since.UTC().Format(time.RFC3339Nano), state.Waiters[0].Caller))
	})
}

func TestOldestIsFirstAndElectionsAreLastOnThePage(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		env.MustHold(env.MustConnect("b").Mutex("/remote"))
		go rxlock.Lead(env.Ctx, c.Mutex("/leader"), func(ctx context.Context, _ *rxlock.Hold) error { //nolint:errcheck // it ends with the test
			<-ctx.Done()
			return nil
		})
		env.Sleep(time.Second)
		reentrant := c.Mutex("/z", rxlock.WithReentry())
		outer := env.MustHold(reentrant)
		env.Sleep(time.Second)
		c.Mutex("/remote").Acquire(env.Ctx)
		env.Sleep(time.Second)
		env.MustHold(c.Mutex("/b"))
		env.Sleep(time.Second)
		env.RequireGranted(reentrant.Acquire(outer.Context()))

		require.Regexp(env, `Token /z 1 held 3s .* 1 held 0s \S+ \(reentrant\) .* /remote no hold in this client.* 1 waiting 2s .* /b 1 held 1s .*`+
			`Leader elections and shards .* /leader 1 held 4s`, mustGetText(env, c, ""))
		var entries []string
		for _, a := range mustGetJSON(env, c, "").Acquisitions {
			entries = append(entries, fmt.Sprintln(a.Path, a.State, a.AgeSeconds, a.Election, a.Reentrant))
		}
		require.Equal(env, "/leader held 4 true false\n/z held 3 false false\n/remote waiting 2 false false\n/b held 1 false false\n/z held 0 false true\n", strings.Join(entries, ""))
	})
}

func TestFilterSelectsPathsInBothFormats(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, path := range []string{"/orders/1", "/orders/2", "/jobs/a&b #1", "/jobs/\u202e"} {
			env.MustHold(c.Mutex(path))
		}
		for filter, count := range map[string]int{"": 4, "/orders/": 2, "a&b #1": 1, "\u202e": 1, `/jobs/\u202e`: 1, "absent": 0} {
			query := "path=" + url.QueryEscape(filter)
			require.Len(env, mustGetJSON(env, c, query).Acquisitions, count, filter)
			require.Equal(env, count, strings.Count(mustGetText(env, c, query), "1 held"), filter)
		}
	})
}

func TestReportSaysWhetherTheClientIsConnected(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		require.True(env, mustGetJSON(env, c, "").Connected)
		require.Contains(env, mustGet(env, c, "format=json"), `"acquisitions":[]`)
		env.Server.Partition("a")
		env.Sleep(testenv.SessionTimeout)
		require.False(env, mustGetJSON(env, c, "").Connected)
		require.Contains(env, mustGetText(env, c, ""), "Not connected to ZooKeeper.")
		require.NoError(env, c.Close())
		require.Contains(env, mustGetText(env, c, ""), "0 holds and 0 waiters on 0 paths")
	})
}

func TestMarkupAndUnprintableCharactersStayText(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		const markup = `"><i id='x'>&amp;`
		c := env.MustConnect("</title>" + markup + "\x1b\u009b\u202e")
		l := c.Mutex("/"+markup+"\u2066", rxlock.WithClass(markup))
		env.MustHold(l)
		l.Acquire(env.Ctx)

		for _, query := range []string{"", "format=json", "path=" + url.QueryEscape(markup+"\xff\x00\u202e")} {
			body := mustGet(env, c, query)
			require.NotContains(env, body, "<i ")
			require.True(env, utf8.ValidString(body))
			require.False(env, strings.ContainsFunc(body, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), body)
		}
		text := mustGetText(env, c, "")
		require.Contains(env, text, "rxlock: </title>"+markup+`\x1b\u009b\u202e`)
		require.Contains(env, text, "/"+markup+`\u2066 1 held`)
		require.True(env, strings.HasSuffix(text, markup), "the class")
		require.Contains(env, mustGet(env, c, "path=%FF"), `value="\xff"`)
		report := mustGetJSON(env, c, "")
		require.Equal(env, c.Identity(), report.Identity)
		require.Equal(env, l.Path(), report.Acquisitions[0].Path)
	})
}

func TestPolicyAllowsOnlyTheInlineStyle(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		response := serveRequest(env.MustConnect("a"), httptest.NewRequest(http.MethodGet, "/", nil))
		nonce := regexp.MustCompile(`<style nonce="(\w+)">`).FindStringSubmatch(response.Body.String())
		require.NotNil(env, nonce)
		require.Contains(env, response.Header().Get("Content-Security-Policy"), "default-src 'none'; style-src 'nonce-"+nonce[1]+"';")
		require.NotRegexp(env, `<script|<link|src=|style=|url\(|@import`, response.Body.String())
	})
}

func TestPageIsBoundedAndJSONIsComplete(t *testing.T) {
	const pathCount = 1000
	waitersPerPath := testenv.ChooseSize(7, 100)
	env := testenv.NewEmbedded(t)
	c := env.NewClient("a", env.WithFaultyConn(testenv.NewUnreachableConn()))
	for i := range pathCount * waitersPerPath {
		c.Mutex(fmt.Sprint("/", i%pathCount), rxlock.WithClass(fmt.Sprint("class", i/pathCount))).Acquire(env.Ctx)
	}
	require.Less(env, len(mustGet(env, c, "")), 300<<10)
	text := mustGetText(env, c, "")
	require.Contains(env, text, fmt.Sprintf("These are the oldest 100 paths. Omitted: 0 holds and %d waiters on 900 paths.", 900*waitersPerPath))
	require.Equal(env, 100, strings.Count(text, fmt.Sprintf("Omitted: %d more at other call sites.", waitersPerPath-5)))
	require.NotContains(env, text, "/999 ")
	require.Contains(env, mustGetText(env, c, "path=/999"), "/999 ")
	require.Len(env, mustGetJSON(env, c, "").Acquisitions, pathCount*waitersPerPath)
}

func TestMethodsAndParametersAreValidated(t *testing.T) {
	testenv.RunInBubble(t, func(env *testenv.Env) {
		c := env.MustConnect("a")
		for _, test := range []struct {
			method, query, accept, contentType string
			status                             int
		}{
			{http.MethodGet, "", "*/*", "text/html", http.StatusOK},
			{http.MethodHead, "", "", "text/html", http.StatusOK},
			{http.MethodGet, "", "application/json", "application/json", http.StatusOK},
			{http.MethodGet, "format=html", "application/json", "text/html", http.StatusOK},
			{http.MethodGet, "format=xml", "", "text/plain", http.StatusBadRequest},
			{http.MethodGet, "path=" + strings.Repeat("x", 5000), "", "text/plain", http.StatusBadRequest},
			{http.MethodPost, "", "", "text/plain", http.StatusMethodNotAllowed},
		} {
			request := httptest.NewRequest(test.method, "/?"+test.query, nil)
			request.Header.Set("Accept", test.accept)
			response := serveRequest(c, request)
			require.Equal(env, test.status, response.Code, test)
			require.Contains(env, response.Header().Get("Content-Type"), test.contentType, test)
			require.Equal(env, "no-store", response.Header().Get("Cache-Control"))
		}
		require.Panics(env, func() { rxdebug.Handler(nil) })
	})
}

func TestLinksWorkUnderAPrefixBehindAReverseProxy(t *testing.T) {
	env := testenv.NewEmbedded(t)
	c := env.MustConnect("a")
	env.MustHold(c.Mutex("/x/a&b #1%"))
	mux := http.NewServeMux()
	mux.Handle("/debug/rxlock", rxdebug.Handler(c))
	backend := httptest.NewServer(mux)
	defer backend.Close()
	backendURL, err := url.Parse(backend.URL)
	require.NoError(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/pods/7", httputil.NewSingleHostReverseProxy(backendURL)))
	defer proxy.Close()
	mustFetch := func(target *url.URL) string {
		response, err := proxy.Client().Get(target.String())
		require.NoError(t, err)
		defer response.Body.Close()
		require.Equal(t, http.StatusOK, response.StatusCode, target)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(body)
	}

	pageURL, err := url.Parse(proxy.URL + "/pods/7/debug/rxlock?path=a%26b")
	require.NoError(t, err)
	page := mustFetch(pageURL)
	require.Contains(t, page, "<form>", "a form with no action submits to the URL of its page")
	links := regexp.MustCompile(`href="([^"]*)"`).FindAllStringSubmatch(page, -1)
	require.Len(t, links, 3)
	for _, link := range links {
		target, err := pageURL.Parse(html.UnescapeString(link[1]))
		require.NoError(t, err)
		require.Contains(t, mustFetch(target), "b #1%", target)
	}
}
