//! Seeded mutation of inputs, for the tests of parsers. `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer
//! or another run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// What tends to matter to some parser.
const WORDS: &[&[u8]] = &[
    b"\0",
    b"\n",
    b"\r\n",
    b"\"",
    b"\\",
    b"\\u",
    b"\\ud800",
    b"/",
    b"~",
    b"-",
    b":",
    b",",
    b"{",
    b"}",
    b"[",
    b"]",
    b"1e999",
    b"null",
    b"18446744073709551615",
    b"\xef\xbb\xbf",
    b"\xc3\xa9",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

fn mutate(input: &mut Vec<u8>, others: &[Vec<u8>], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let end = (start + rng.usize(..12)).min(input.len());
    let (word, other) = (WORDS[rng.usize(..WORDS.len())], &others[rng.usize(..others.len())]);
    let (replaced, new) = match rng.u8(..7) {
        0 => (start..end, Vec::new()),
        1 => (start..start, word.to_vec()),
        2 => (start..(start + word.len()).min(input.len()), word.to_vec()),
        3 => (start..start, input[start..end].repeat(rng.usize(1..40))),
        4 => (start..end, other.iter().skip(rng.usize(..=other.len())).take(rng.usize(..24)).copied().collect()),
        5 => (start..end, vec![0xff; end - start]),
        _ => (start..end.min(start + 1), vec![input.get(start).unwrap_or(&0) ^ (1 << rng.u8(..8))]),
    };
    input.splice(replaced, new);
}

/// Gives `check` many mutations of the `samples`. It returns whether the input was accepted, and
/// accepted inputs are mutated further. A panic shows the input that caused it.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8]) -> bool) {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().expect(name));
    let (mut rng, mut accepted) = (Rng::with_seed(setting("FUZZ_SEED", 1)), 0);
    let mut pool: Vec<Vec<u8>> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    assert!(pool.iter().all(|sample| check(sample)), "a sample is not accepted");
    for _ in 0..setting("FUZZ_ROUNDS", 10_000) {
        let mut input = pool[rng.usize(..pool.len())].clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &pool, &mut rng));
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| check(&input))) else {
            panic!("at b\"{}\"", input.escape_ascii())
        };
        if is_accepted && input.len() < 2000 {
            accepted += 1;
            if pool.len() > samples.len() + 30 {
                pool.swap_remove(rng.usize(samples.len()..pool.len()));
            }
            pool.push(input);
        }
    }
    assert!(accepted > 0, "no mutation got past the first checks");
}
