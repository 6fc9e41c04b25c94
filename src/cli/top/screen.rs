//! The live view. It leaves the terminal as it found it, however it ends.

use std::io::{self, Write};
use std::pin::pin;

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use futures_util::{StreamExt, stream};

use super::Top;
use super::activity::Activity;
use super::reading::Reading;
use super::tables::{self, Order, Rows};
use crate::cli::Failure;
use crate::cli::report::{Cell, render};
use crate::cli::signals::StopSignals;

/// For a terminal that does not know its own.
const USUAL_SIZE: (u16, u16) = (80, 24);

pub async fn show(top: &Top, mut last: Reading) -> Result<(), Failure> {
    let (mut stop, screen) = (StopSignals::catch()?, Screen::take().map_err(Failure::stdout)?);
    let mut events = EventStream::new();
    let mut readings = pin!(stream::repeat(()).then(|()| async {
        tokio::time::sleep(top.interval).await;
        top.read().await
    }));
    let (mut order, mut shown) = (top.sort, Err("measuring...".to_owned()));
    loop {
        let sorted_by = ["ingress", "egress", "size"][order as usize];
        let title = format!("{}  by {sorted_by}  (i, o, s sort; q quits)", top.url);
        let size = terminal::size().ok().filter(|it| it.0 > 0 && it.1 > 0).unwrap_or(USUAL_SIZE);
        let body = match &mut shown {
            Ok(activity) => tabulate(activity, order, size.1.into(), top.rows)?,
            Err(message) => wrap(message, size.0.into()),
        };
        screen.draw(&format!("{title}\n{body}"), size).map_err(Failure::stdout)?;
        tokio::select! {
            () = stop.received() => return Ok(()),
            // It outlasts a restart of the broker, and shows no old figures meanwhile.
            Some(reading) = readings.next() => shown = match reading {
                Ok(now) => Ok(Activity::between(&std::mem::replace(&mut last, now), &last)),
                Err(failure) => Err(failure.text()),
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

fn tabulate(
    activity: &mut Activity,
    order: Order,
    height: usize,
    most_rows: Option<usize>,
) -> Result<String, Failure> {
    activity.sort(order);
    let rows = Rows::fitting(activity, height - 1, most_rows.unwrap_or(usize::MAX));
    render(|report| tables::fill(report, activity, rows))
}

fn wrap(message: &str, width: usize) -> String {
    let characters: Vec<_> = Cell::from(message).to_string().chars().collect();
    characters.chunks(width).flat_map(|line| line.iter().chain(&['\n'])).collect()
}

struct Screen;

impl Screen {
    fn take() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    /// In one write, and over the old text, so that nothing flickers.
    fn draw(&self, text: &str, (width, height): (u16, u16)) -> io::Result<()> {
        let (mut frame, mut lines) = (Vec::new(), text.lines());
        for row in 0..height {
            let line: String =
                lines.next().unwrap_or_default().chars().take(width.into()).collect();
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            frame.extend(line.bytes());
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
