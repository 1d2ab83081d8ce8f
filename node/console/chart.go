package console

import (
	"fmt"
	"time"

	"hanse/internal/money"
)

// chartHeight is in pixels. Widths are in percent, so that a chart fits any screen and its text keeps its size.
const chartHeight = 120

// chart has a bar for each day of a period.
type chart struct {
	total
	Title string
	// Top is the amount at full height.
	Top         money.Amount
	Bars        []bar
	First, Last string
}

type bar struct {
	total
	Day       string
	X, Width  string
	Y, Height int
}

func newChart(title string, sums totals, now time.Time, days int) chart {
	c, slot := chart{Title: title}, 100/float64(days)
	var highest money.Amount
	for i := range days {
		date := firstDay(now, days).AddDate(0, 0, i)
		sum := sums[date.Unix()]
		c.total, highest = c.plus(sum), max(highest, sum.Amount)
		c.Bars = append(c.Bars, bar{
			total: sum, Day: date.Format("2 Jan"), X: fmt.Sprintf("%.2f%%", slot*(float64(i)+0.12)), Width: fmt.Sprintf("%.2f%%", slot*0.76),
		})
	}
	c.Top, c.First, c.Last = roundUp(highest), c.Bars[0].Day, c.Bars[days-1].Day
	for i := range c.Bars {
		if b := &c.Bars[i]; b.Amount > 0 {
			b.Height = max(2, int(chartHeight*float64(b.Amount)/float64(c.Top)))
			b.Y = chartHeight - b.Height
		}
	}
	return c
}

// roundUp returns the next amount that makes a tidy scale.
func roundUp(a money.Amount) money.Amount {
	for unit := money.Amount(1); ; unit *= 10 {
		for _, step := range []money.Amount{1, 2, 3, 4, 5, 6, 8} {
			if step*unit >= a {
				return step * unit
			}
		}
	}
}
