//! Draws a schedule as stacked bands. The picture's size depends on neither the steps nor the sources.

use crate::mix::{Schedule, Weights};
use crate::text::shortened;

const WIDTH: f64 = 820.0;
const HEIGHT: f64 = 340.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = 590.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = 290.0;
const MAX_SPANS: u64 = 250;
const CURVE_SPANS: u64 = 100;
const MAX_LABEL_CHARS: usize = 20;
/// Okabe and Ito's colours, which colour-blind readers can tell apart, then a grey for the remaining sources.
const COLOURS: [&str; 8] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];

/// Steps over which each weight follows a straight line.
struct Span {
    start: u64,
    end: u64,
    first_weights: Vec<f64>,
    last_weights: Vec<f64>,
}

/// One source, or all the lightest ones together.
struct Band {
    label: String,
    sources: Vec<usize>,
}

/// `stop_steps` has, by source, the step from which it has no pass left. It may be empty.
pub fn draw(title: &str, names: &[&str], schedule: &Schedule, stop_steps: &[Option<u64>], steps: u64) -> String {
    let weights_at = |step| {
        let has_stopped = |source: usize| stop_steps.get(source).is_some_and(|stop| stop.is_some_and(|at| at <= step));
        Weights::without(schedule.weights_at(step), has_stopped).unwrap_or_else(|| vec![0.0; names.len()])
    };
    let mut cuts: Vec<_> = schedule.stage_ends().iter().chain(stop_steps.iter().flatten()).copied().collect();
    if stop_steps.iter().any(Option::is_some) && schedule.stages().iter().any(|stage| stage.init != stage.end) {
        // Weights that share those of a stopped source no longer follow straight lines.
        cuts.extend((1..CURVE_SPANS).map(|cut| steps * cut / CURVE_SPANS));
    }
    cuts.retain(|cut| *cut < steps);
    cuts.sort();
    let stages = spans(weights_at, &cuts, steps);
    let share = |source: usize| {
        let mean = |span: &Span| (span.first_weights[source] + span.last_weights[source]) / 2.0;
        stages.iter().map(|span| mean(span) * (span.end - span.start) as f64).sum::<f64>() / steps as f64
    };
    let shares: Vec<_> = (0..names.len()).map(share).collect();
    let drawn = if stages.len() as u64 <= MAX_SPANS {
        stages
    } else {
        spans(weights_at, &(1..MAX_SPANS).map(|cut| steps * cut / MAX_SPANS).collect::<Vec<_>>(), steps)
    };

    let mut elements = vec![
        format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" rx="6" fill="white"/>"#),
        text(LEFT, 30.0, r#"font-size="15" font-weight="bold""#, &format!("{}: weights by step", label(title, 50))),
        text(WIDTH - 20.0, TOP + 10.0, r##"text-anchor="end" fill="#666""##, "share of all seeds"),
    ];
    let bands = bands(names, &shares);
    // The first band is on top, as in the legend. Each is filled down to the axis, and the next is painted over it.
    for (number, (band, colour)) in bands.iter().zip(COLOURS).enumerate() {
        let below: Vec<_> = bands[number..].iter().flat_map(|band| &band.sources).collect();
        let point = |step, weights: &[f64]| {
            format!("{:.1},{:.1}", x(step, steps), y(below.iter().map(|source| weights[**source]).sum()))
        };
        let corners = |span: &Span| [point(span.start, &span.first_weights), point(span.end, &span.last_weights)];
        let outline = drawn.iter().flat_map(corners).collect::<Vec<_>>().join(" ");
        let row = TOP + 36.0 + 24.0 * number as f64;
        let percent = 100.0 * band.sources.iter().map(|source| shares[*source]).sum::<f64>();
        elements.extend([
            format!(r#"<polygon fill="{colour}" points="{LEFT},{BOTTOM} {outline} {RIGHT},{BOTTOM}"/>"#),
            format!(r#"<rect x="{}" y="{}" width="13" height="13" fill="{colour}"/>"#, RIGHT + 20.0, row - 11.0),
            text(RIGHT + 40.0, row, "", &band.label),
            text(WIDTH - 20.0, row, r#"text-anchor="end""#, &format!("{percent:.1}%")),
        ]);
    }
    elements.extend(axes(steps));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{HEIGHT}\" \
         viewBox=\"0 0 {WIDTH} {HEIGHT}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\">\n{}\n</svg>\n",
        elements.join("\n")
    )
}

fn spans(weights_at: impl Fn(u64) -> Vec<f64>, cuts: &[u64], steps: u64) -> Vec<Span> {
    let bounds = [&[0], cuts, &[steps]].concat();
    let span = |pair: &[u64]| Span {
        start: pair[0],
        end: pair[1],
        first_weights: weights_at(pair[0]),
        last_weights: weights_at(pair[1] - 1),
    };
    bounds.windows(2).filter(|pair| pair[0] < pair[1]).map(span).collect()
}

fn bands(names: &[&str], shares: &[f64]) -> Vec<Band> {
    let mut named: Vec<_> = (0..names.len()).collect();
    let mut others = None;
    if names.len() > COLOURS.len() {
        named.sort_by(|a, b| shares[*b].total_cmp(&shares[*a]));
        let sources = named.split_off(COLOURS.len() - 1);
        others = Some(Band { label: format!("{} others", sources.len()), sources });
        named.sort();
    }
    let band = |source: usize| Band { label: label(names[source], MAX_LABEL_CHARS), sources: vec![source] };
    named.into_iter().map(band).chain(others).collect()
}

fn axes(steps: u64) -> Vec<String> {
    let line = |from: (f64, f64), to: (f64, f64), style: &str| {
        format!(r#"<path d="M{:.1},{:.1} L{:.1},{:.1}" {style}/>"#, from.0, from.1, to.0, to.1)
    };
    let mut elements = vec![text((LEFT + RIGHT) / 2.0, HEIGHT - 12.0, r##"text-anchor="middle" fill="#666""##, "step")];
    for percent in [0, 25, 50, 75, 100] {
        let y = y(f64::from(percent) / 100.0);
        elements.push(line((LEFT, y), (RIGHT, y), r#"stroke="white" stroke-opacity="0.35""#));
        elements.push(text(LEFT - 8.0, y + 4.0, r#"text-anchor="end""#, &format!("{percent}%")));
    }
    let mut round_numbers = (0..=steps.ilog10()).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let interval = round_numbers.find(|interval| steps / interval <= 7).unwrap_or(steps);
    for step in (0..=steps).step_by(interval as usize) {
        let x = x(step, steps);
        let number = if step >= 100_000_000 { format!("{step:e}") } else { step.to_string() };
        elements.push(line((x, BOTTOM), (x, BOTTOM + 5.0), r##"stroke="#222""##));
        elements.push(text(x, BOTTOM + 20.0, r#"text-anchor="middle""#, &number));
    }
    elements
}

fn x(step: u64, steps: u64) -> f64 {
    LEFT + (RIGHT - LEFT) * step as f64 / steps as f64
}

fn y(weight: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * weight
}

fn text(x: f64, y: f64, style: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{content}</text>"#)
}

/// A user's text, cut to fit and without the characters that XML cannot hold.
fn label(text: &str, max_chars: usize) -> String {
    let is_unfit = |char: char| char.is_control() || matches!(char, '\u{fffe}' | '\u{ffff}');
    shortened(&text.replace(is_unfit, ""), max_chars, "…")
}
