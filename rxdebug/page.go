package rxdebug

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"path"
	"time"

	"github.com/rxlock/rxlock/internal/printable"
)

// contentSecurityPolicy allows only the page's own style element, which has the nonce, and its form.
const contentSecurityPolicy = "default-src 'none'; style-src 'nonce-%s'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"escape":      printable.Escape,
	"formatAge":   formatAge,
	"formatCount": formatCount,
	"getDirectory": func(caller string) string {
		directory, _ := path.Split(caller)
		return directory
	},
	"getBase": path.Base,
}).Parse(pageSource))

func writePage(w http.ResponseWriter, r report) error {
	nonce := rand.Text()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(contentSecurityPolicy, nonce))
	return pageTemplate.Execute(w, struct {
		summary
		Nonce string
	}{summarizeReport(r), nonce})
}

func formatAge(age time.Duration) string {
	if age < time.Second {
		return age.Truncate(time.Millisecond).String()
	}
	return age.Truncate(time.Second).String()
}

// formatCount returns count and noun, which is in the plural unless count is 1.
func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}
