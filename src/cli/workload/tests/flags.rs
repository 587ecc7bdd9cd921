//! Defaults, and what is refused.

use super::*;

#[test]
fn compute_is_derived_from_flops_or_given() {
    let compute = |flags| job(Mode::Dp, 4, flags).unwrap().source.program(Rank::ROOT).compute_time();
    let per_token = 12.0 * (24.0 * 768.0 * 768.0 + 4.0 * 1024.0 * 768.0) + 2.0 * 768.0 * 50257.0;
    assert_eq!(compute(""), Nanos::from_f64(per_token * 8.0 * 1024.0 / (67e3 * 0.4)).scaled(3.0));
    for flags in ["--forward-ms 400", "--backward-ms 800", "--forward-ms 0.5 --backward-ms 1199.5"] {
        assert_eq!(compute(flags), Nanos::millis(1200), "{flags}");
    }
}

#[test]
fn a_flag_that_changes_nothing_is_named_in_a_warning() {
    for (mode, flag, without, with) in [
        (Mode::Dp, "--cp-comm all-gather", "", "--cp 2"),
        (Mode::Hybrid3d, "--sequence-parallel", "--tp 1", "--tp 2"),
        (Mode::Hybrid3dMoe, "--imbalance 2", "--ep 1", "--ep 2"),
        (Mode::Hybrid3dMoe, "--fp8", "--ep 1", "--ep 2"),
        (Mode::Hybrid2d, "--fp8", "", "--shard 2"),
    ] {
        for (layout, is_unused) in [(without, true), (with, false)] {
            let [plain, given] = ["", flag].map(|flag| job(mode, 4, &format!("{layout} {flag}")).unwrap());
            let is_same = plain.program(Rank::ROOT).instructions == given.program(Rank::ROOT).instructions;
            let named = Vec::from_iter(given.warnings.iter().map(|warning| warning.message.split(' ').next()));
            let wanted = Vec::from_iter(is_unused.then(|| flag.split(' ').next()));
            assert_eq!((is_same, named), (is_unused, wanted), "{layout} {flag}");
        }
    }
}

#[test]
fn impossible_values_are_wrong_usage() {
    for (mode, flags) in [
        (Mode::Dp, "--forward-ms nan"),
        (Mode::Dp, "--forward-ms -1"),
        (Mode::Dp, "--backward-ms 1e30"),
        (Mode::Dp, "--buckets 0"),
        (Mode::Dp, "--buckets 2 --bucket-mb 5"),
        (Mode::Dp, "--seq-len 1025"),
        (Mode::Dp, "--inject rank=4,slow=2"),
        (Mode::Dp, "--tp 2"),
        (Mode::Fsdp, "--units 14"),
        (Mode::Fsdp, "--shard 3"),
        (Mode::Hybrid2d, "--batch-size 8 --microbatches 3"),
        (Mode::Hybrid2d, "--schedule gpipe --chunks 2"),
        (Mode::Hybrid2d, "--chunks 13"),
        (Mode::Hybrid3d, "--tp 2 --sequence-parallel --seq-len 197"),
        (Mode::Hybrid3dMoe, "--model gpt"),
        (Mode::Hybrid3dMoe, "--imbalance 9"),
        (Mode::Hybrid3dMoe, "--pp 1 --ep 4 --shard 2"),
    ] {
        assert!(job(mode, 4, flags).is_err_and(|error| error.is::<clap::Error>()), "{flags}");
    }
}

#[test]
fn a_combination_that_makes_no_sense_is_refused_with_its_factor() {
    for (mode, flags, words) in [
        (Mode::Dp, "--cp 3", "CP 3 does not divide 8 ranks"),
        (Mode::Hybrid3d, "--tp 2 --pp 2 --cp 4", "PP 2 x TP 2 x CP 4 = 16 does not divide 8 ranks"),
        (Mode::Fsdp, "--cp 4 --seq-len 20", "2 x CP 4 = 8 does not divide 20 tokens"),
        (Mode::Dp, "--model qwen3-235b --cp 8 --cp-comm all-to-all", "CP 8 does not divide the 4 key-value heads"),
        (Mode::Hybrid3d, "--tp 4 --cp 2 --seq-len 12 --like megatron", "12 tokens among TP 4 x CP 2"),
        (Mode::Hybrid3dMoe, "--pp 2 --tp 2 --ep 4", "PP 2 x ETP 2 x EP 4 = 16 does not divide 8 ranks"),
        (Mode::Hybrid3dMoe, "--pp 1 --etp 3", "ETP 3 = 3 does not divide 8 ranks"),
        (Mode::Hybrid3dMoe, "--pp 1 --tp 2 --ep 4 --shard 2", "--shard 2 x TP 2 is no multiple of EP 4 x ETP 2"),
        (Mode::Hybrid3dMoe, "--tp 2 --no-sequence-parallel", "need sequence parallelism"),
        (Mode::Hybrid3dMoe, "--model deepseek --ep 4 --dispatch deepep", "8 nodes of deepseek-v3 do not divide EP 4"),
        (Mode::Hybrid3dMoe, "--dispatch deepep", "`expert_groups`"),
        (Mode::Hybrid3dMoe, "--routings 2", "give --imbalance"),
        (Mode::Hybrid3d, "--etp 2", "it is for hybrid_3d_moe"),
        (Mode::Dp, "--accumulate 3 --batch-size 8", "8 does not divide into --accumulate 3; use --batch-size 9"),
        (Mode::Hybrid2d, "--schedule dualpipev --pp 4 --microbatches 7", "needs 8 microbatches"),
        (Mode::Hybrid2d, "--schedule dualpipev --pp 4 --batch-size 4", "use --batch-size 8"),
        (Mode::Hybrid2d, "--schedule zbv --chunks 3", "zbv has 2 chunks"),
        (Mode::Hybrid2d, "--stage-layers 5,6", "adds up to 11, but gpt2 has 12"),
        (Mode::Hybrid2d, "--pp 4 --stage-layers 6,6", "each of the 4 stages"),
        (Mode::Hybrid2d, "--stage-layers 4,4,4", "PP 3 does not divide 8"),
        (Mode::Hybrid2d, "--stage-layers 6,0,3,3", "only the ends"),
        (Mode::Hybrid2d, "--pp 4 --chunks 2 --stage-layers 4,1,4,3", "leaves a chunk empty"),
        (Mode::Fsdp, "--zero 1", "leave --zero out"),
        (Mode::Dp, "--zero 2 --buckets 3", "leave --buckets"),
        (Mode::Dp, "--pattern dlnetbench --recompute full", "leave --recompute out"),
    ] {
        let error = job(mode, 8, flags).err().unwrap_or_else(|| panic!("{flags} was taken"));
        assert!(error.is::<clap::Error>() && error.to_string().contains(words), "{flags}: {error}");
    }
}

#[test]
fn a_message_whose_size_would_overflow_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let shape = "layers = 1\nhidden = 131072\nheads = 32\nffn = 1\nvocab = 1\npositions = 16777216";
    std::fs::write(&file, format!("family = 'llama'\n{shape}\nexperts = 64\nexperts_per_token = 64")).unwrap();
    let flags = format!("--model {} --ep 64 --imbalance 64 --microbatches 1 --forward-ms 1", file.path().display());
    let error = job(Mode::Hybrid3dMoe, 64, &format!("{flags} --batch-size 256")).err().unwrap();
    assert!(error.to_string().contains("lower --batch-size"), "{error}");
    let largest = workload(Mode::Hybrid3dMoe, 64, &format!("{flags} --batch-size 8"));
    assert_eq!((0..64).flat_map(|rank| sizes(&largest, rank, "ep", OpKind::AllToAll)).max(), Some(4 << 56));
}

#[test]
fn defaults_fit_any_number_of_ranks() {
    use clap::ValueEnum;
    for (&mode, ranks) in Mode::value_variants().iter().flat_map(|mode| (1..70).map(move |ranks| (mode, ranks))) {
        assert_eq!(job(mode, ranks, "").unwrap().source.mesh.world_size(), ranks);
    }
    let layout = |mode, ranks, flags| job(mode, ranks, flags).unwrap().source.describe_layout();
    assert_eq!(layout(Mode::Hybrid3d, 8, ""), "DP 2 x PP 2 x TP 2, 8 microbatches, 1f1b");
    assert_eq!(layout(Mode::Hybrid3dMoe, 8, "--microbatches 5"), "DP 4 (EP 2) x PP 2, 5 microbatches, 1f1b");
    assert_eq!(layout(Mode::Hybrid2d, 3, "--chunks 2"), "DP 1 x PP 3, 9 microbatches, interleaved in 2 chunks");
    assert!(layout(Mode::Hybrid3dMoe, 64, "--model deepseek --dispatch deepep").starts_with("DP 32 (EP 8) x PP 2"));
    assert_eq!(layout(Mode::Hybrid3d, 8, "--shard 4"), "DP 4 (shards of 4) x TP 2, 4 microbatches, 1f1b");
}

#[test]
fn a_layout_that_does_not_fit_gives_factors_and_neighbours() {
    let message = job(Mode::Hybrid3d, 8, "--pp 3 --tp 2").err().unwrap().to_string();
    for words in ["PP 3 x TP 2 = 6 does not divide 8 ranks", "6 or 12 ranks", "`--pp 4 --tp 2`", "`--pp 2 --tp 2`"] {
        assert!(message.contains(words), "{message}");
    }
}
