//! Rank-by-rank pictures, as SVG. In a large job, each row or column stands for several ranks.

use crate::record::TargetUse;
use crate::run::Run;
use crate::tables::PARTS;
use crate::units::time;

const MOST_BINS: u64 = 64;
const MOST_LABELS: u64 = 8;
/// The side of a matrix, and the room for the labels before it.
const SIDE: f64 = 320.0;
const MARGIN: f64 = 56.0;
const BARS_WIDTH: f64 = 1100.0;
const BARS_HEIGHT: f64 = 160.0;

/// Groups of consecutive ranks.
#[derive(Clone, Copy)]
struct Bins {
    ranks: u64,
    width: u64,
    count: u64,
}

impl Bins {
    fn of(run: &Run) -> Self {
        let ranks = run.ranks().max(1);
        let width = ranks.div_ceil(MOST_BINS);
        Self { ranks, width, count: ranks.div_ceil(width) }
    }

    fn holding(self, rank: u32) -> Option<usize> {
        (u64::from(rank) < self.ranks).then(|| (u64::from(rank) / self.width) as usize)
    }

    fn name(self, bin: usize) -> String {
        let first = bin as u64 * self.width;
        match (first + self.width).min(self.ranks) - 1 {
            last if last == first => format!("rank {first}"),
            last => format!("ranks {first}-{last}"),
        }
    }

    /// The middle and the first rank of some bins, along an axis of that `length`.
    fn labels(self, length: f64) -> impl Iterator<Item = (f64, u64)> {
        let bins = (0..self.count).step_by(self.count.div_ceil(MOST_LABELS) as usize);
        bins.map(move |bin| ((bin as f64 + 0.5) * length / self.count as f64, bin * self.width))
    }
}

/// A figure with a row for each origin and a column for each target.
pub fn matrix(run: &Run, caption: &str, quantity: fn(&TargetUse) -> u64, show: fn(f64) -> String) -> String {
    let bins = Bins::of(run);
    let side = bins.count as usize;
    let mut cells = vec![0.0; side * side];
    for (record, target) in run.active().flat_map(|record| record.targets.iter().map(move |target| (record, target))) {
        if let Some((row, column)) = bins.holding(record.rank).zip(bins.holding(target.rank)) {
            cells[row * side + column] += quantity(target) as f64;
        }
    }
    let (most, step) = (cells.iter().copied().fold(0.0, f64::max), SIDE / side as f64);
    let mut svg = format!(r#"<rect class="frame" width="{SIDE}" height="{SIDE}"/>"#);
    for (index, &value) in cells.iter().enumerate().filter(|&(_, &value)| value > 0.0) {
        let (row, column) = (index / side, index % side);
        // By its root, a little traffic can still be told from none.
        let (x, y, shade) = (column as f64 * step, row as f64 * step, (value / most).sqrt().max(0.06));
        svg += &format!(
            r#"<rect class="cell" x="{x:.2}" y="{y:.2}" width="{step:.2}" height="{step:.2}" opacity="{shade:.2}">"#
        );
        svg += &format!("<title>{} to {}: {}</title></rect>", bins.name(row), bins.name(column), show(value));
    }
    for (at, rank) in bins.labels(SIDE) {
        svg += &format!(r#"<text x="{at:.1}" y="-6">{rank}</text><text class="left" x="-6" y="{at:.1}">{rank}</text>"#);
    }
    let (middle, edge, whole) = (SIDE / 2.0, 12.0 - MARGIN, MARGIN + SIDE + 4.0);
    format!(
        r#"<figure><figcaption><b>{caption}</b> (strongest: {})</figcaption>
<svg viewBox="-{MARGIN} -40 {whole} {}" role="img" aria-label="{caption}">{svg}<text x="{middle}" y="-24">target</text>
<text transform="translate({edge} {middle}) rotate(-90)">origin</text></svg></figure>"#,
        show(most),
        SIDE + 44.0,
    )
}

/// A figure with a bar for each rank, of its time in one-sided calls.
pub fn bars(run: &Run) -> String {
    let bins = Bins::of(run);
    let mut sums = vec![([0.0; PARTS.len()], 0.0); bins.count as usize];
    for (record, bin) in run.active().filter_map(|record| Some((record, bins.holding(record.rank)?))) {
        let (parts, ranks) = &mut sums[bin];
        parts.iter_mut().zip(PARTS).for_each(|(sum, (_, quantity))| *sum += quantity(record) as f64);
        *ranks += 1.0;
    }
    let means: Vec<_> = sums.iter().map(|(parts, ranks)| parts.map(|sum| sum / f64::max(*ranks, 1.0))).collect();
    let most = means.iter().map(|parts| parts.iter().sum()).fold(1.0, f64::max);
    let (step, mut svg) = (BARS_WIDTH / bins.count as f64, String::new());
    for (bin, parts) in means.iter().enumerate() {
        let (x, width, mut y) = ((bin as f64 + 0.1) * step, 0.8 * step, BARS_HEIGHT);
        for (part, &ns) in parts.iter().enumerate().filter(|&(_, &ns)| ns > 0.0) {
            let height = BARS_HEIGHT * ns / most;
            y -= height;
            svg +=
                &format!(r#"<rect class="part{part}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">"#);
            svg += &format!("<title>{}, {}: {}</title></rect>", bins.name(bin), PARTS[part].0, time(ns));
        }
    }
    for (at, rank) in bins.labels(BARS_WIDTH) {
        svg += &format!(r#"<text x="{at:.1}" y="{}">{rank}</text>"#, BARS_HEIGHT + 16.0);
    }
    let key =
        PARTS.iter().enumerate().map(|(part, (name, _))| format!(r#"<span><i class="part{part}"></i>{name}</span>"#));
    format!(
        r#"<figure class="wide"><figcaption><b>Time in one-sided calls, by rank</b> {}</figcaption>
<svg viewBox="-{MARGIN} -10 {} {}" role="img" aria-label="Time by rank">{svg}
<text class="left" x="-2" y="0">{}</text><text class="left" x="-2" y="{BARS_HEIGHT}">0</text></svg></figure>"#,
        key.collect::<Vec<_>>().join(" "),
        MARGIN + BARS_WIDTH,
        BARS_HEIGHT + 32.0,
        time(most),
    )
}
