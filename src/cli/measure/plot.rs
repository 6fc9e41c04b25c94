//! Draws an experiment's results as SVG or HTML, in one file that needs nothing else to be shown.

use std::error::Error;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::text;
use crate::cli::{Failure, Result};
use crate::planner::figures::Figure;
use crate::tools::measure::{Experiment, Outcome, Step};

const WIDTH: u32 = 720;
const TITLE_HEIGHT: u32 = 44;
const LINE_HEIGHT: u32 = 20;
const PANEL_HEIGHT: u32 = 320;
const FONT: &str = "sans-serif";
const PASSED: RGBColor = RGBColor(0, 90, 160);
const FAILED: RGBColor = RGBColor(200, 60, 0);
const FAINT: RGBColor = RGBColor(225, 225, 225);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

/// The path given to `--plot`, once it is known to be writable.
pub struct PlotFile<'a>(&'a Path);

/// One chart: a quantity, plotted against the steps.
struct Panel {
    axis: &'static str,
    value: fn(&Outcome<'_>, &Step) -> Option<f64>,
    is_logarithmic: bool,
    /// A horizontal line to compare with: its level and its name.
    line: Option<(f64, &'static str)>,
}

impl<'a> PlotFile<'a> {
    /// Checks that the file can be written, so that a wrong path shows before the experiment and
    /// not after. It leaves the file as it was.
    pub fn check(path: &'a Path) -> Result<Self> {
        let writable = match fs::File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::File::options().append(true).open(path).map(drop)
            }
            created => created.and_then(|_| fs::remove_file(path)),
        };
        let remedy = "expected a file such as plot.html";
        let refuse = |cause| format!("cannot write --plot {path:?}: {cause}; {remedy}");
        writable.map(|()| Self(path)).map_err(refuse).map_err(Failure::usage)
    }

    pub fn write(self, outcome: &Outcome<'_>) -> Result<()> {
        let title = format!("sapwood measure {}", outcome.experiment.name());
        let mut page = String::new();
        draw(&mut page, &title, outcome).map_err(Failure::new)?;
        if !self.0.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) {
            page = format!(
                "<!DOCTYPE html>\n<html lang=\"en\">\n<head><meta charset=\"utf-8\"/><title>{title}</title></head>\n\
                 <body>\n{page}</body>\n</html>\n"
            );
        }
        fs::write(self.0, page)
            .map_err(|cause| Failure::new(format!("cannot write {:?}: {cause}", self.0)))
    }
}

/// The label of the x axis, and the experiment's charts.
fn panels(experiment: &Experiment) -> (&'static str, Vec<Panel>) {
    let panel = |axis, value, line| Panel { axis, value, is_logarithmic: false, line };
    let throughput = |axis| panel(axis, |_, step| Some(step.spread.mean / 1e6), None);
    match experiment {
        Experiment::Ingress { max_latency, .. } => {
            let limit = Some((max_latency.as_secs_f64() * 1e3, "limit"));
            let p99 =
                panel("p99 latency, ms", |_, step| Some(step.p99?.as_secs_f64() * 1e3), limit);
            ("partitions", vec![throughput("total throughput, MB/s"), p99])
        }
        Experiment::Egress { .. } => {
            let egress = Panel { is_logarithmic: true, ..throughput("egress, MB/s (log scale)") };
            ("processing time per record", vec![egress])
        }
        Experiment::Scaling { by, .. } => {
            let ideal = Some((1.0, "ideal"));
            (by.name(), vec![panel("efficiency", |outcome, step| outcome.efficiency(step), ideal)])
        }
    }
}

fn draw(svg: &mut String, title: &str, outcome: &Outcome<'_>) -> Drawn {
    let (x_axis, panels) = panels(outcome.experiment);
    let lines = [text::conditions(outcome).into(), text::remarks(outcome)].concat();
    let head_height = TITLE_HEIGHT + LINE_HEIGHT * lines.len() as u32;
    let size = (WIDTH, head_height + PANEL_HEIGHT * panels.len() as u32);
    let whole = SVGBackend::with_string(svg, size).into_drawing_area();
    whole.fill(&WHITE)?;
    let (head, body) = whole.split_vertically(head_height);
    head.draw_text(title, &(FONT, 22).into(), (20, 14))?;
    for (row, line) in (0..).zip(&lines) {
        head.draw_text(line, &(FONT, 14).into(), (20, (TITLE_HEIGHT + LINE_HEIGHT * row) as i32))?;
    }
    for (area, panel) in body.split_evenly((panels.len(), 1)).iter().zip(&panels) {
        panel.draw(area, x_axis, outcome)?;
    }
    Ok(whole.present()?)
}

impl Panel {
    /// Draws the chart. Steps are evenly spaced, since they mostly double and one may be zero.
    fn draw(&self, area: &Area<'_>, x_axis: &str, outcome: &Outcome<'_>) -> Drawn {
        let height = |value: f64| if self.is_logarithmic { value.log10() } else { value };
        let points = outcome.steps.iter().enumerate().filter_map(|(at, step)| {
            let value = (self.value)(outcome, step).filter(|y| height(*y).is_finite())?;
            Some((step, value, (at as f64, height(value))))
        });
        let heights =
            || points.clone().map(|(.., (_, y))| y).chain(self.line.map(|(level, _)| level));
        let y_range = match heights().reduce(f64::min).zip(heights().reduce(f64::max)) {
            Some((low, high)) if self.is_logarithmic => (low - 0.1).floor()..(high + 0.5).ceil(),
            Some((_, highest)) if highest > 0.0 => 0.0..highest * 1.25,
            _ => 0.0..1.0,
        };
        let y_ticks =
            if self.is_logarithmic { (y_range.end - y_range.start) as usize + 1 } else { 8 };
        let x_range = -0.5..outcome.steps.len() as f64 - 0.5;
        let mut chart = ChartBuilder::on(area);
        chart.margin(16).x_label_area_size(44).y_label_area_size(72);
        let mut chart = chart.build_cartesian_2d(x_range.clone(), y_range)?;
        let x_label = |x: &f64| {
            let step = outcome.steps.get(*x as usize).filter(|_| x.fract() == 0.0);
            step.map(|step| text::label(outcome.experiment, step)).unwrap_or_default()
        };
        let y_label =
            |y: &f64| Figure(if self.is_logarithmic { 10_f64.powf(*y) } else { *y }).to_string();
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).bold_line_style(FAINT).label_style((FONT, 15));
        mesh.x_desc(x_axis).x_labels(outcome.steps.len()).x_label_formatter(&x_label);
        mesh.y_desc(self.axis).y_labels(y_ticks).y_label_formatter(&y_label).draw()?;

        let font = |colour: &'static RGBColor, anchor| {
            (FONT, 14).into_text_style(area).color(colour).pos(Pos::new(anchor, VPos::Bottom))
        };
        if let Some((level, name)) = self.line {
            let ends = [(x_range.start, level), (x_range.end, level)];
            chart.draw_series([DashedPathElement::new(ends, 6, 4, BLACK.mix(0.5))])?;
            chart.draw_series([
                EmptyElement::at(ends[1]) + Text::new(name, (0, -4), font(&BLACK, HPos::Right))
            ])?;
        }
        let line = points.clone().map(|(.., at)| at);
        chart.draw_series(LineSeries::new(line, PASSED.mix(0.4).stroke_width(2)))?;
        for (step, value, at) in points {
            let remark = outcome.rejection(step).or(outcome.is_chosen(step).then_some("chosen"));
            let remark = remark.map(|remark| format!(", {remark}")).unwrap_or_default();
            let label = |colour| {
                let text = format!("{}{remark}", Figure(value));
                EmptyElement::at(at) + Text::new(text, (0, -10), font(colour, HPos::Center))
            };
            if outcome.rejection(step).is_none() {
                chart.draw_series([label(&PASSED) + Circle::new((0, 0), 5, PASSED.filled())])?;
            } else {
                let cross = Cross::new((0, 0), 5, FAILED.stroke_width(2));
                chart.draw_series([label(&FAILED) + cross])?;
            }
        }
        Ok(())
    }
}
