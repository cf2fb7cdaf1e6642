//! The last 15 minutes as line charts. The SVG stretches to its box, so its labels are HTML.

use maud::{Markup, html};

use super::layout::number;
use crate::gateway::observe::{SPAN_SECONDS, unix_seconds};
use crate::wire::v1::TrafficPoint;

const HEIGHT: f64 = 100.0;

/// Its name, which is also its CSS class, and its value.
pub(super) type Line = (&'static str, fn(&TrafficPoint) -> f64);

pub(super) const SENT_LINE: Line = ("sent", |it| it.sent_per_s);
pub(super) const CONSUMED_LINE: Line = ("consumed", |it| it.consumed_per_s);
const FAILED_LINE: Line = ("failed", |it| it.failures_per_s);

/// One chart with these lines, and one of failures.
pub(super) fn charts(points: &[TrafficPoint], lines: &[Line]) -> Markup {
    html! {
        div.columns {
            (chart("Messages a second", points, lines))
            (chart("Failures a second", points, &[FAILED_LINE]))
        }
    }
}

fn chart(title: &str, points: &[TrafficPoint], lines: &[Line]) -> Markup {
    let peak = lines.iter().flat_map(|line| points.iter().map(line.1)).fold(0.0, f64::max);
    let top = round_up(peak);
    let start = unix_seconds().saturating_sub(SPAN_SECONDS) as i64;
    let seconds = |point: &TrafficPoint| point.time.unwrap_or_default().seconds;
    let x = |point: &TrafficPoint| (seconds(point) - start).clamp(0, SPAN_SECONDS as i64);
    let path = |(_, value): &Line| {
        let corner = |it| format!("{},{:.1} ", x(it), HEIGHT - value(it) / top * HEIGHT);
        String::from_iter(points.iter().map(corner))
    };
    let tooltip = |point: &TrafficPoint| {
        let time = jiff::Timestamp::from_second(seconds(point)).unwrap_or_default();
        let values = lines.iter().map(|(name, value)| format!("\n{} {name}", number(value(point))));
        time.strftime("%H:%M:%S UTC").to_string() + &String::from_iter(values)
    };
    html! {
        section.card {
            header {
                h2 { (title) }
                ul.legend { @for (name, _) in lines { li class=(name) { (name) } } }
            }
            div.chart {
                div.y aria-hidden="true" { span { (number(top)) } span { (number(top / 2.0)) } span { "0" } }
                svg viewBox={ "0 0 " (SPAN_SECONDS) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (title) " in the last 15 minutes, at most " (number(peak)) } {
                    path.grid d={ @for y in [0.0, HEIGHT / 2.0, HEIGHT] { "M0," (y) "H" (SPAN_SECONDS) } } {}
                    @if let (Some(first), Some(last)) = (points.first(), points.last()) {
                        @for line in lines {
                            g class=(line.0) {
                                polygon points={ (x(first)) "," (HEIGHT) " " (path(line)) (x(last)) "," (HEIGHT) } {}
                                polyline points=(path(line)) {}
                            }
                        }
                    }
                    @for pair in points.windows(2) {
                        rect x=(x(&pair[0])) width=(x(&pair[1]) - x(&pair[0])) height=(HEIGHT) { title { (tooltip(&pair[1])) } }
                    }
                }
                div.x aria-hidden="true" { span { "15 min ago" } span { "10" } span { "5" } span { "now" } }
                @if points.len() < 2 { p.muted { "No history yet" } }
                @else if peak == 0.0 { p.muted { "None in this time" } }
            }
        }
    }
}

/// To a number whose half is round too.
fn round_up(peak: f64) -> f64 {
    let unit = 10f64.powf(peak.max(1.0).log10().floor());
    let steps = [1.0, 2.0, 4.0, 6.0, 8.0].map(|step| step * unit);
    steps.into_iter().find(|top| *top >= peak).unwrap_or(10.0 * unit)
}
