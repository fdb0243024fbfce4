package stream

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const defaultPort = "2181"

// ParseServers splits a list such as "zk1:2181, zk2/app" into distinct host:port addresses and
// a chroot, which is empty or has no trailing slash. Its errors quote no part of list, since
// it may contain a password.
func ParseServers(list string) (servers []string, chroot string, err error) {
	hosts, chroot, _ := strings.Cut(list, "/")
	hasScheme := strings.HasSuffix(hosts, ":") && strings.HasPrefix(chroot, "/")
	chroot = strings.TrimRightFunc("/"+chroot, func(r rune) bool { return r == '/' || unicode.IsSpace(r) })
	switch {
	case hasScheme:
		return nil, "", errors.New(`the server list must not have a scheme; expected "host:2181"`)
	case strings.Contains(list, "@"):
		return nil, "", errors.New("the server list must not contain credentials or the character @")
	case strings.Contains(list, "?"):
		return nil, "", errors.New("the server list must not contain parameters or the character ?")
	case strings.ContainsFunc(chroot, unicode.IsSpace) || serverInChrootPattern.MatchString(chroot):
		return nil, "", errors.New("the chroot must appear once, after the last server, and must not contain a space, separator or port")
	}
	for i, field := range strings.FieldsFunc(hosts, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		server, err := parseServer(field)
		if err != nil {
			return nil, "", fmt.Errorf("server %d of the list: %w", i+1, err)
		}
		if !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	if len(servers) == 0 {
		return nil, "", errors.New("the server list contains no server")
	}
	return servers, chroot, nil
}

var (
	serverInChrootPattern = regexp.MustCompile(`[,;|，、；]|:\d{1,5}(/|$)`)
	hostNamePattern       = regexp.MustCompile(`^[\w.-]{1,253}$`)
	numericHostPattern    = regexp.MustCompile(`^[\d.]+$`)
	portSuffixPattern     = regexp.MustCompile(`^(.+):\d{4}$`)
)

func parseServer(server string) (string, error) {
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		host = server
		port = defaultPort
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		} else if match := portSuffixPattern.FindStringSubmatch(host); match != nil && isIP(match[1]) {
			return "", errors.New("the last group may be a port or part of the IPv6 address; enclose the address in brackets")
		}
	}
	if !isIP(host) && (!hostNamePattern.MatchString(host) || numericHostPattern.MatchString(host)) {
		return "", errors.New("expected a host name or an IP address, with an optional port")
	}
	portNumber, err := strconv.ParseUint(port, 10, 16)
	if err != nil || portNumber == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(portNumber, 10)), nil
}

func isIP(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && (ip.Zone() == "" || hostNamePattern.MatchString(ip.Zone()))
}
