//! The data in a page of `skewbench report`.

use base64::Engine;
use flate2::read::GzDecoder;

pub fn summary(page: &str) -> serde_json::Value {
    let (_, rest) = page.split_once("<script id=\"summary\" type=\"text/plain\">").unwrap();
    let gzipped = base64::engine::general_purpose::STANDARD.decode(rest.split_once('<').unwrap().0).unwrap();
    serde_json::from_reader(GzDecoder::new(&gzipped[..])).unwrap()
}
