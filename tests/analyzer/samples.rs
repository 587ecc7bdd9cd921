//! Real profiles with published answers.

use serde_json::json;

use crate::support::{analysis, assert_near, column, reference};

#[test]
#[ignore = "needs ../shared"]
fn two_gpus_that_send_and_receive() {
    let path = reference("traces/nsys-2gpu-sendrecv.sqlite");
    let found = analysis(path, &["--threshold", "1000"]);
    assert_eq!(column(&found["ranks"], "pid"), json!([144, 145]));
    assert_eq!((&found["totals"]["collectives"], &found["stragglers"]), (&json!(33), &json!([])));
    assert_near(&found["totals"]["skew_ns"], 13.376e6, 1e-4);
    assert_eq!(column(&found["occurrences"], "index"), json!([31, 13, 29]));
    for (index, skew) in [3.340e6, 3.225e6, 1.560e6].into_iter().enumerate() {
        assert_near(&found["occurrences"][index]["skew_ns"], skew, 4e-4);
    }
}
