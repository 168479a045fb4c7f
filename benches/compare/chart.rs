//! The peers' times as two bar charts.

use crate::peers::Row;
use std::fmt::Write;

/// Longer bars are cut off, so that the short ones can be compared.
const LONGEST_MS: f64 = 14.0;
const PIXELS_PER_MS: f64 = 18.0;

pub fn draw(rows: &[Row]) -> String {
    let height = 44 + 24 * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='800' height='{height}' fill='white'/>\n\
         <g font-weight='bold'><text x='160' y='22'>Around /bin/true, ms</text><text x='480' y='22'>Hand-off, ms</text></g>\n"
    );
    for (index, row) in rows.iter().enumerate() {
        let (top, colour) =
            (34 + 24 * index, if row.name.starts_with("lockrun") { "#1a6fc4" } else { "#aab2bb" });
        let _ =
            writeln!(svg, "<text x='150' y='{}' text-anchor='end'>{}</text>", top + 13, row.name);
        for (left, millis) in [(160.0, row.around_true), (480.0, row.hand_off)] {
            let (width, cut) = (
                millis.min(LONGEST_MS) * PIXELS_PER_MS,
                if millis > LONGEST_MS { "» " } else { "" },
            );
            let _ = writeln!(
                svg,
                "<rect x='{left}' y='{top}' width='{width:.0}' height='17' fill='{colour}'/>"
            );
            let _ = writeln!(
                svg,
                "<text x='{:.0}' y='{}'>{cut}{millis:.2}</text>",
                left + width + 5.0,
                top + 13
            );
        }
    }
    svg + "</svg>\n"
}
