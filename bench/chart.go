package main

import (
	"bytes"
	"errors"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// The colours stay distinct for readers with colour blindness.
var setupColors = map[setupName]color.Color{
	loopback: color.RGBA{R: 0x00, G: 0x72, B: 0xb2, A: 0xff},
	delayed:  color.RGBA{R: 0xe6, G: 0x9f, B: 0x00, A: 0xff},
	ensemble: color.RGBA{R: 0x00, G: 0x9e, B: 0x73, A: 0xff},
}

// drawChart draws each headline workload's ratio over the faster peer, as a bar that
// starts at 1x. The extension of file selects the format.
func drawChart(file string, results []result) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.Title.Text = "rxlock's lock cycles a second, over the faster of zk.Lock and Curator"
	p.Title.Padding = vg.Points(10)
	p.X.Label.Text = "Times as fast (logarithmic)"
	p.Legend.Top = true
	p.Legend.Padding = vg.Points(4)
	grid := plotter.NewGrid()
	grid.Horizontal.Color = nil
	grid.Vertical.Color = color.Gray{Y: 0xe0}
	p.Add(grid)

	var rows []plot.Tick
	legend := make(map[setupName]*plotter.Line)
	for _, r := range results {
		ratio, isKnown := r.getRatio()
		if !isKnown || ratio == 0 || !r.isHeadline() || r.isBaselineUncached {
			continue
		}
		label := strings.ReplaceAll(r.getLabel(), "`", "")
		i := slices.IndexFunc(rows, func(t plot.Tick) bool { return t.Label == label })
		if i < 0 {
			i = len(rows)
			rows = append(rows, plot.Tick{Value: -float64(i), Label: label})
		}
		bar, err := addBar(p, ratio, rows[i].Value+0.27*float64(1-slices.Index(summarySetups, r.setup)))
		if err != nil {
			return err
		}
		bar.Color = setupColors[r.setup]
		legend[r.setup] = bar
	}
	for _, setup := range summarySetups {
		if bar := legend[setup]; bar != nil {
			p.Legend.Add(setup.getTitle(), bar)
		}
	}
	if len(rows) == 0 {
		return errors.New("nothing to chart: run a main workload with rxlock and a ZooKeeper peer")
	}

	var ticks plot.ConstantTicks
	for _, x := range []float64{0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000} {
		ticks = append(ticks, plot.Tick{Value: x, Label: formatRatio(x)})
	}
	p.X.Scale = plot.LogScale{}
	p.X.Tick.Marker = ticks
	p.X.Max = 1.3 * max(p.X.Max, 3)
	p.Y.Tick.Marker = plot.ConstantTicks(rows)
	p.Y.Tick.Length = 0
	p.Y.Width = 0
	p.Y.Min = 0.45 - float64(len(rows))
	p.Y.Max = 0.5
	return savePlot(p, vg.Points(760), vg.Points(float64(100+42*len(rows))), file)
}

// savePlot is Plot.Save with a margin.
func savePlot(p *plot.Plot, width, height vg.Length, file string) error {
	const margin = 12
	image, err := draw.NewFormattedCanvas(width, height, strings.TrimPrefix(filepath.Ext(file), "."))
	if err != nil {
		return err
	}
	canvas := draw.New(image)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	p.Draw(draw.Crop(canvas, margin, -margin, margin, -margin))
	var out bytes.Buffer
	if _, err := image.WriteTo(&out); err != nil {
		return err
	}
	return os.WriteFile(file, out.Bytes(), 0o644)
}

func addBar(p *plot.Plot, ratio, y float64) (*plotter.Line, error) {
	bar, err := plotter.NewLine(plotter.XYs{{X: 1, Y: y}, {X: ratio, Y: y}})
	if err != nil {
		return nil, err
	}
	bar.Width = vg.Points(10)
	label, err := plotter.NewLabels(plotter.XYLabels{
		XYs:    plotter.XYs{{X: max(ratio, 1), Y: y}},
		Labels: []string{" " + formatNumber(ratio) + "x"},
	})
	if err != nil {
		return nil, err
	}
	label.TextStyle[0].YAlign = draw.YCenter
	p.Add(bar, label)
	return bar, nil
}
