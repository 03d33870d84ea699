use tokenstile::amount::{Cap, Tokens};
use tokenstile::clock::Span;

use super::fuzz;

#[test]
fn an_amount_that_parses_means_what_it_says() {
    let typed = "25M 1.5m 250K 2B 25_000_000 25,000,000 none 0 1000000B .5k 999.9995k 90s 1h30m 2d 0.25";
    let corpus: Vec<_> = typed.split(' ').map(Vec::from).collect();
    let mut parsed = 0;
    fuzz("amounts", 20_000, &corpus, |input, _| {
        let text = String::from_utf8_lossy(input);
        if let Ok(span) = text.parse::<Span>() {
            assert!(!span.to_string().is_empty());
        }
        let plain = text.trim().to_lowercase().replace([',', '_'], "");
        match text.parse() {
            Err(_) => {}
            Ok(Cap(None)) => assert_eq!(plain, "none"),
            Ok(Cap(Some(tokens))) => {
                let scales = [("k", 1e3), ("m", 1e6), ("b", 1e9), ("", 1.0)].into_iter();
                let mut readings =
                    scales.filter_map(|(unit, scale)| Some((plain.strip_suffix(unit)?, scale)));
                let (number, scale) = readings.next().unwrap();
                let meant = number.trim().parse::<f64>().unwrap() * scale;
                assert!((tokens.0 as f64 - meant).abs() < 0.75, "{text:?} gave {tokens}");
                assert_eq!(tokens.to_string().parse(), Ok(tokens));
                let short: Tokens = tokens.short().parse().unwrap();
                assert!(short.0.abs_diff(tokens.0) <= tokens.0 / 199, "{tokens} is shown as {short}");
                parsed += 1;
            }
        }
    });
    assert!(parsed > 200, "{parsed}");
}
