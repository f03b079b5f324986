package history

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/executor/privacy"
)

const (
	// maxPeriods bounds the accounts. Past it, two of the joinablePeriods that were charged longest ago become one.
	maxPeriods      = 1024
	joinablePeriods = 24
	// The newest detailedPeriods know each device. The others charge everyone as the costliest.
	detailedPeriods = 4
)

// periods has an account for each period of event time that has been charged. It never changes.
// Periods can overlap, since their length can be changed. Each then pays for the other's cost too.
type periods struct {
	// accounts has the most recently charged last.
	accounts []periodAccount
	// covered is the part of the life's cost that the accounts know of.
	covered privacy.Cost
	// most is the highest cost that a period has had.
	most privacy.Cost
}

// span is in Unix milliseconds.
type span struct{ start, end int64 }

type periodAccount struct {
	span
	account privacy.Account
}

// covering takes in what was spent with no period, on windows that ended by some time.
func (p periods) covering(life privacy.Cost, end int64) periods {
	if life != p.covered {
		earlier := periodAccount{span{math.MinInt64, end}, privacy.AccountOf(life)}
		// The life's cost includes that of any such account.
		p.accounts = append(p.without(func(other span) bool { return other.start == math.MinInt64 && other.end <= end }), earlier)
		p.covered, p.most = life, p.most.AtLeast(life)
	}
	return p
}

func (p periods) without(drop func(span) bool) []periodAccount {
	return slices.DeleteFunc(slices.Clone(p.accounts), func(a periodAccount) bool { return drop(a.span) })
}

// of gives a period's account, and the cost of the others that overlap it.
func (p periods) of(period span) (own privacy.Account, others privacy.Cost) {
	for i := range p.accounts {
		if a := &p.accounts[i]; a.span == period {
			own = a.account
		} else if a.start < period.end && period.start < a.end {
			others = others.Plus(a.account.Spent())
		}
	}
	return own, others
}

// with gives the periods after one has been charged.
func (p periods) with(period span, account privacy.Account) periods {
	p.accounts = append(p.without(func(other span) bool { return other == period }), periodAccount{period, account})
	if at := len(p.accounts) - 1 - detailedPeriods; at >= 0 {
		p.accounts[at].account = privacy.AccountOf(p.accounts[at].account.Spent())
	}
	for len(p.accounts) > maxPeriods {
		p.accounts = joinNearest(p.accounts)
	}
	own, others := p.of(period)
	p.most = p.most.AtLeast(own.Spent().Plus(others))
	return p
}

// joinNearest makes one account of two that were charged long ago. The time between them
// takes on their cost, so it chooses two with little: a history may be being loaded there.
func joinNearest(accounts []periodAccount) []periodAccount {
	gapAfter := func(i int) int64 {
		a, b := accounts[i], accounts[i+1]
		return max(max(a.start, b.start)-min(a.end, b.end), 0)
	}
	at := 0
	for i := range joinablePeriods {
		if gapAfter(i) < gapAfter(at) {
			at = i
		}
	}
	first, second := accounts[at], &accounts[at+1]
	second.span = span{min(first.start, second.start), max(first.end, second.end)}
	second.account = second.account.Plus(first.account.Spent())
	return slices.Delete(accounts, at, at+1)
}

type savedPeriods struct {
	Accounts []savedPeriod `json:"accounts"`
	Covered  privacy.Cost  `json:"covered"`
	Most     privacy.Cost  `json:"most"`
}

type savedPeriod struct {
	Start   int64  `json:"start"`
	End     int64  `json:"end"`
	Account []byte `json:"account"`
}

func (p periods) save() []byte {
	saved := savedPeriods{Covered: p.covered, Most: p.most}
	for _, a := range p.accounts {
		saved.Accounts = append(saved.Accounts, savedPeriod{a.start, a.end, a.account.Save()})
	}
	// Costs are finite.
	text, _ := json.Marshal(saved)
	return text
}

func loadPeriods(text []byte) (periods, error) {
	var saved savedPeriods
	if err := json.Unmarshal(text, &saved); err != nil {
		return periods{}, err
	}
	p := periods{covered: saved.Covered, most: saved.Most}
	for _, a := range saved.Accounts {
		account, err := privacy.LoadAccount(a.Account)
		if err != nil {
			return periods{}, err
		}
		p.accounts = append(p.accounts, periodAccount{span{a.Start, a.End}, account})
	}
	return p, nil
}
