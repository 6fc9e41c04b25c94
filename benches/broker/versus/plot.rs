//! How many times better or worse than default Kafka, case by case.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::results::{Results, rounded};
use crate::{Result, extremes, median};

const FONT: &str = "sans-serif";
const AHEAD: RGBColor = RGBColor(0, 90, 160);
const BEHIND: RGBColor = RGBColor(200, 60, 0);
const FAINT: RGBColor = RGBColor(225, 225, 225);
const ROW_HEIGHT: u32 = 22;
/// The axis is in powers of two. A bar that would be longer is cut, and its label says how long.
const AXIS: std::ops::Range<f64> = -4.0..6.0;

pub fn draw(path: &Path, results: &Results) -> Result<()> {
    let rows = Vec::from_iter(results.comparisons());
    let area =
        SVGBackend::new(path, (820, 110 + ROW_HEIGHT * rows.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let title = format!("sapwood against {}, CPUs {}", results.peer(), results.placement);
    let mut chart = ChartBuilder::on(&area);
    chart.caption(title, (FONT, 20)).margin(16).margin_left(230).x_label_area_size(44);
    let mut chart = chart.build_cartesian_2d(AXIS, -(rows.len() as f64) + 0.5..0.5)?;
    let label = |power: &f64| {
        if *power < 0.0 { format!("1/{}", (-power).exp2()) } else { power.exp2().to_string() }
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).bold_line_style(FAINT).label_style((FONT, 14));
    mesh.x_labels(11)
        .x_label_formatter(&label)
        .x_desc("times as good: median and range of the turns")
        .draw()?;

    let font = |anchor| (FONT, 14).into_text_style(&area).pos(Pos::new(anchor, VPos::Center));
    let place = |times: f64| times.log2().clamp(AXIS.start, AXIS.end - 1.0);
    for (y, row) in (0..).map(|index| -f64::from(index)).zip(rows) {
        let middle = median(row.advantages());
        let (least, most) = extremes(row.advantages());
        if !middle.is_finite() {
            continue;
        }
        let colour = if middle >= 1.0 { AHEAD } else { BEHIND };
        chart.draw_series([Rectangle::new(
            [(0.0, y - 0.35), (place(middle), y + 0.35)],
            colour.mix(0.6).filled(),
        )])?;
        chart.draw_series([PathElement::new([(place(least), y), (place(most), y)], BLACK)])?;
        let texts = [
            ((AXIS.start, y), row.name(), -8, HPos::Right),
            ((place(most).max(0.0), y), format!("{}×", rounded(middle)), 6, HPos::Left),
        ];
        for (at, text, shift, anchor) in texts {
            let (x, y) = chart.backend_coord(&at);
            area.draw_text(&text, &font(anchor), (x + shift, y))?;
        }
    }
    Ok(area.present()?)
}
