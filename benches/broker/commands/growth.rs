//! The table of how commands slow down as a broker gains applications.

use crate::Result;

/// `measure` gives the seconds that each of `lines` takes among that many applications.
pub fn print(
    lines: &[&str],
    is_quick: bool,
    measure: impl Fn(usize) -> Result<Vec<f64>>,
) -> Result<()> {
    let counts = if is_quick { [1, 10, 100] } else { [100, 1000, 10_000] };
    let columns = counts.into_iter().map(measure).collect::<Result<Vec<_>>>()?;
    let [small, medium, large] = counts;
    println!("\n| Command | {small}, ms | {medium} | {large} | Worst growth for ten times |");
    println!("|---|---|---|---|---|");
    for (row, line) in lines.iter().enumerate() {
        let name = line.trim_start_matches("$sapwood ").split(" --").next().unwrap_or(line);
        let [small, medium, large] = [0, 1, 2].map(|column| columns[column][row] * 1e3);
        let growth = f64::max(medium / small, large / medium);
        println!("| `{name}` | {small:.1} | {medium:.1} | {large:.1} | {growth:.1} |");
    }
    Ok(())
}
