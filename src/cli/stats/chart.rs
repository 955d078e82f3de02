//! Charts of a report's timeline, as inline SVG. `report.css` supplies the colors.

use maud::{Markup, html};

use crate::clock::{self, DAY};
use crate::stats::{Timeline, TimelinePoint};

const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 190.0;
/// The plot area leaves margins for the axis labels.
const PLOT_LEFT: f64 = 46.0;
const PLOT_TOP: f64 = 10.0;
const PLOT_BOTTOM: f64 = HEIGHT - 22.0;
const MAX_BAR_SLOT_WIDTH: f64 = 40.0;
/// The most intervals between the labels of a linear axis.
const MAX_AXIS_INTERVALS: usize = 4;
/// A logarithmic axis shows smaller values at this one.
const MIN_LOG_VALUE: f64 = 0.01;

pub struct Series {
    pub name: &'static str,
    /// The CSS class that sets the color.
    pub color_class: &'static str,
    pub get_value: fn(&TimelinePoint) -> f64,
}

impl Series {
    pub const fn new(
        name: &'static str,
        color_class: &'static str,
        get_value: fn(&TimelinePoint) -> f64,
    ) -> Self {
        Self { name, color_class, get_value }
    }
}

/// A labeled gridline of the value axis.
struct AxisTick {
    value: f64,
    y: f64,
}

pub struct Chart<'a> {
    pub title: String,
    pub timeline: &'a Timeline,
    pub series: &'a [Series],
    pub format_value: fn(f64) -> String,
}

impl Chart<'_> {
    /// Stacked bars, on a linear scale.
    pub fn render_bars(&self) -> Markup {
        let sum_series = |point| self.series.iter().map(|series| (series.get_value)(point)).sum::<f64>();
        let max_total = self.timeline.points.iter().map(sum_series).fold(1.0, f64::max);
        let tick_step = select_tick_step(max_total);
        let interval_count = (max_total / tick_step).ceil();
        let value_to_y = |value: f64| get_y(value / (interval_count * tick_step));
        let bar_width = self.get_slot_width().min(MAX_BAR_SLOT_WIDTH) * 0.8;

        let mut bars = Vec::new();
        for (index, point) in self.timeline.points.iter().enumerate() {
            let x = self.get_center_x(index) - bar_width / 2.0;
            let mut stacked_total = 0.0;
            for series in self.series {
                let value = (series.get_value)(point);
                if value <= 0.0 {
                    continue;
                }
                let bottom_y = value_to_y(stacked_total);
                stacked_total += value;
                let top_y = value_to_y(stacked_total);
                bars.push(html! {
                    rect class=(series.color_class) x=(round_coordinate(x)) y=(round_coordinate(top_y))
                        width=(round_coordinate(bar_width)) height=(round_coordinate(bottom_y - top_y)) {}
                });
            }
        }
        let tick_values = (0..=interval_count as usize).map(|index| index as f64 * tick_step);
        self.render_figure(tick_values.map(|value| AxisTick { value, y: value_to_y(value) }), bars)
    }

    /// Lines on a logarithmic scale, with gaps where there were no calls.
    pub fn render_lines(&self) -> Markup {
        let mut points = Vec::from_iter(self.timeline.points.iter().enumerate());
        points.retain(|(_, point)| point.line.counts.calls > 0);
        let to_exponent = |value: f64| value.max(MIN_LOG_VALUE).log10();
        let exponents: Vec<f64> = points
            .iter()
            .flat_map(|(_, point)| self.series.iter().map(|series| to_exponent((series.get_value)(point))))
            .collect();
        let min_exponent = exponents.iter().copied().reduce(f64::min).unwrap_or(0.0).floor();
        let max_exponent = exponents.iter().copied().fold(min_exponent + 1.0, f64::max).ceil();
        let value_to_y =
            |value: f64| get_y((to_exponent(value) - min_exponent) / (max_exponent - min_exponent));

        let render_line = |series: &Series| {
            let mut path_data = String::new();
            let mut contiguous_index = None;
            for &(index, point) in &points {
                let x = round_coordinate(self.get_center_x(index));
                let y = round_coordinate(value_to_y((series.get_value)(point)));
                // Each run starts with a zero-length segment (`h0`), so that an isolated point is drawn as a dot.
                path_data += &if contiguous_index == Some(index) {
                    format!("L{x} {y}")
                } else {
                    format!("M{x} {y}h0")
                };
                contiguous_index = Some(index + 1);
            }
            html! { path class=(series.color_class) d=(path_data) {} }
        };
        let tick_values = (min_exponent as i32..=max_exponent as i32).map(|exponent| 10f64.powi(exponent));
        let ticks = tick_values.map(|value| AxisTick { value, y: value_to_y(value) });
        self.render_figure(ticks, self.series.iter().map(render_line).collect())
    }

    /// Adds the caption, the axes and a tooltip for each point to `shapes`.
    fn render_figure(&self, ticks: impl Iterator<Item = AxisTick>, shapes: Vec<Markup>) -> Markup {
        let time_labels = self.format_time_labels();
        let point_count = time_labels.len();
        html! {
            figure {
                figcaption {
                    b { (self.title) }
                    @for series in self.series { span { i class=(series.color_class) {} (series.name) } }
                }
                svg viewBox={"0 0 " (WIDTH) " " (HEIGHT)} role="img" aria-label=(self.title) {
                    @for AxisTick { value, y } in ticks {
                        line x1=(PLOT_LEFT) x2=(WIDTH) y1=(round_coordinate(y)) y2=(round_coordinate(y)) {}
                        text x=(PLOT_LEFT - 6.0) y=(round_coordinate(y + 4.0)) text-anchor="end" {
                            ((self.format_value)(value))
                        }
                    }
                    @for index in (0..point_count).step_by(point_count.div_ceil(MAX_AXIS_INTERVALS)) {
                        text x=(round_coordinate(self.get_center_x(index))) y=(HEIGHT - 5.0) text-anchor="middle" {
                            (time_labels[index])
                        }
                    }
                    @for shape in shapes { (shape) }
                    @for (index, point) in self.timeline.points.iter().enumerate() {
                        rect.tip x=(round_coordinate(self.get_left_x(index))) y=(PLOT_TOP)
                            width=(round_coordinate(self.get_slot_width())) height=(PLOT_BOTTOM - PLOT_TOP) {
                            title { (self.format_tooltip(&time_labels[index], point)) }
                        }
                    }
                }
            }
        }
    }

    /// One label for each point.
    fn format_time_labels(&self) -> Vec<String> {
        let Timeline { step: step_seconds, points, .. } = self.timeline;
        let pattern = match step_seconds * points.len() as u64 {
            ..=DAY => "%H:%M",
            _ if *step_seconds < DAY => "%b %-d %H:%M",
            _ => "%b %-d",
        };
        self.timeline.iter_start_times().map(|time| clock::format_time(time, pattern)).collect()
    }

    fn format_tooltip(&self, time_label: &str, point: &TimelinePoint) -> String {
        let mut tooltip = time_label.to_owned();
        for series in self.series {
            tooltip += &format!("\n{}: {}", series.name, (self.format_value)((series.get_value)(point)));
        }
        tooltip
    }

    /// The width that each point of the timeline occupies.
    fn get_slot_width(&self) -> f64 {
        (WIDTH - PLOT_LEFT) / self.timeline.points.len() as f64
    }

    fn get_left_x(&self, point_index: usize) -> f64 {
        PLOT_LEFT + self.get_slot_width() * point_index as f64
    }

    fn get_center_x(&self, point_index: usize) -> f64 {
        self.get_left_x(point_index) + self.get_slot_width() / 2.0
    }
}

/// The smallest step of 1, 2 or 5 times a power of ten that reaches `max_value` in `MAX_AXIS_INTERVALS` steps.
fn select_tick_step(max_value: f64) -> f64 {
    let min_step = (max_value / MAX_AXIS_INTERVALS as f64).max(1.0);
    let magnitude = 10f64.powf(min_step.log10().floor());
    let candidates = [1.0, 2.0, 5.0].map(|factor| factor * magnitude);
    candidates.into_iter().find(|step| *step >= min_step).unwrap_or(10.0 * magnitude)
}

/// The y coordinate at `fraction` of the plot's height, measured from its bottom.
fn get_y(fraction: f64) -> f64 {
    PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * fraction
}

/// One decimal is precise enough, and keeps the page small.
fn round_coordinate(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::select_tick_step;

    #[test]
    fn tick_step_is_smallest_round_number_that_covers_maximum() {
        assert_eq!(
            [1.0, 4.0, 5.0, 20.0, 21.0, 790.0].map(select_tick_step),
            [1.0, 1.0, 2.0, 5.0, 10.0, 200.0]
        );
    }
}
