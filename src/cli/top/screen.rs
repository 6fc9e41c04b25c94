//! The live view. It leaves the terminal as it found it, however it ends.

use std::io::{self, Write};
use std::pin::pin;

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::{StyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use futures_util::{StreamExt, stream};

use super::Top;
use super::tables::{self, Layout, Order};
use crate::cli::report::{Cell, fitting, render};
use crate::cli::signals::StopSignals;
use crate::cli::{Failure, Result};
use crate::client::HttpClient;
use crate::tools::top::{Activity, Scrape};

/// The columns and rows that are assumed for a terminal that does not report its size.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

type Line = StyledContent<String>;

/// Redraws after each scrape, key or resize, until the user quits. `last` is the first scrape.
pub async fn show(top: &Top, http: &HttpClient, mut last: Scrape) -> Result<()> {
    let mut stop = StopSignals::catch()?;
    let screen = Screen::enter().map_err(Failure::stdout)?;
    let mut events = EventStream::new();
    let mut scrapes = pin!(stream::repeat(()).then(|()| async {
        tokio::time::sleep(top.interval).await;
        top.scrape(http).await
    }));
    let mut order = top.sort;
    // The figures to show, or the lines that say why there are none.
    let mut shown = Err(vec!["measuring...".to_owned()]);
    loop {
        let sorted_by = ["ingress", "egress", "size"][order as usize];
        let title = format!("{}  by {sorted_by}  (i, o, s sort; q quits)", http.url);
        let size =
            terminal::size().ok().filter(|size| size.0.min(size.1) > 0).unwrap_or(DEFAULT_SIZE);
        let mut lines = vec![title.reverse()];
        match &mut shown {
            Ok(activity) => lines.extend(tabulate(activity, order, size, top.rows)?),
            Err(messages) => lines.extend(messages.iter().cloned().map(Stylize::stylize)),
        }
        screen.draw(lines, size).map_err(Failure::stdout)?;
        tokio::select! {
            () = stop.received() => return Ok(()),
            // The view outlasts a restart of the broker, and shows no old figures meanwhile.
            Some(scrape) = scrapes.next() => shown = match scrape {
                Ok(now) => Ok(Activity::between(&std::mem::replace(&mut last, now), &last)),
                Err(error) => Err(vec!["waiting for the broker".into(), Cell::from(error.to_string()).to_string()]),
            },
            event = events.next() => match event {
                Some(Ok(Event::Key(KeyEvent { code, modifiers, .. }))) => match code {
                    KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('i') => order = Order::Ingress,
                    KeyCode::Char('o') => order = Order::Egress,
                    KeyCode::Char('s') => order = Order::Size,
                    _ => {}
                },
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Ok(()),
            },
        }
    }
}

/// Lays the tables out to fit the terminal, and styles them. The broker's and the disk's lines turn
/// red if a partition is offline or the disk has had errors.
fn tabulate(
    activity: &mut Activity,
    order: Order,
    (width, height): (u16, u16),
    most_rows: Option<usize>,
) -> Result<Vec<Line>> {
    activity.sort(|traffic| order.key(traffic));
    let most_rows = most_rows.unwrap_or(usize::MAX);
    let layout = Layout::fitting(activity, width.into(), usize::from(height) - 1, most_rows);
    let text = render(|report| tables::fill(report, activity, layout))?;

    let mut sections = text.split("\n\n").map(|section| section.lines().map(String::from));
    let alarms = [activity.broker.partitions_offline > 0, activity.broker.disk_errors > 0];
    let summary = sections.next().into_iter().flatten().zip(alarms);
    let mut lines: Vec<_> = summary
        .map(|(line, alarm)| if alarm { line.red().bold() } else { line.stylize() })
        .collect();
    for (mut table, (shown, count)) in sections.zip(layout.shown(activity)) {
        let cut = if shown < count { format!("{shown} of {count}:") } else { String::new() };
        lines.push(cut.dim());
        lines.extend(table.next().map(Stylize::bold));
        lines.extend(table.map(Stylize::stylize));
    }
    Ok(lines)
}

/// Holds the terminal in raw mode on its alternate screen, and restores it when dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }

    /// Draws a frame in one write, over the old text, so that nothing flickers.
    fn draw(&self, mut lines: Vec<Line>, (width, height): (u16, u16)) -> io::Result<()> {
        let mut frame = Vec::new();
        lines.resize(height.into(), String::new().stylize());
        for (row, line) in (0..).zip(lines) {
            let text: String = fitting(line.content().chars(), width.into()).collect();
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            write!(frame, "{}", line.style().apply(text))?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ =
            execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
