//! The day's work, which is the same in every arm. `docs/fleet.md` says where each figure comes from.

use fastrand::Rng;

/// How many calls of a full day one scripted call stands for.
pub const SCALE: u64 = 10;
pub const PERIODS: usize = 22;
pub const PERIOD_MINUTES: usize = 5;
pub const WAKES_A_PERIOD: usize = 3;
/// Model calls in a worker's turn, apart from waiting.
pub const STEPS: usize = 3;
/// How many sleeps of 30 s a polled job lasts.
pub const LOOKS: usize = 6;
/// Left alone, their sessions end between 290K and 970K.
pub const WORKERS: [(&str, usize); 5] = [("ash", 6), ("beech", 10), ("cedar", 14), ("elm", 17), ("fir", 19)];

const SEED: u64 = 293;
const WAITS: [(Wait, usize); 2] = [(Wait::Polled, 3), (Wait::Looped, 4)];
/// The owner has one more period, for a conversation.
const WAKES: [(Wake, usize); 7] = [
    (Wake::Progress, 17),
    (Wake::UrgentReport, 12),
    (Wake::StillWorking, 4),
    (Wake::UrgentWatch, 7),
    (Wake::ServiceRound, 12),
    (Wake::TaskEnded, 8),
    (Wake::Reminder, 3),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Progress,
    UrgentReport,
    StillWorking,
    UrgentWatch,
    ServiceRound,
    TaskEnded,
    Reminder,
    Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// `sleep 30` and a look, again and again.
    Polled,
    /// One `until` loop.
    Looped,
}

/// Something for the lead to read.
#[derive(Clone, Debug)]
pub struct Notice {
    pub tag: String,
    pub wake: Wake,
    pub text: String,
    pub growth: u64,
}

/// One turn of a worker.
#[derive(Clone, Debug)]
pub struct Part {
    pub tag: String,
    pub worker: usize,
    pub growth: [u64; STEPS],
    /// Comes after the first step.
    pub wait: Option<Wait>,
}

#[derive(Default)]
pub struct Period {
    pub notices: Vec<Notice>,
    pub parts: Vec<Part>,
}

impl Wake {
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::UrgentReport | Self::UrgentWatch)
    }

    fn text(self, number: usize) -> String {
        let (worker, _) = WORKERS[number % WORKERS.len()];
        let pane = format!("pane w1:p{}", 2 + number % 4);
        match (self, number % 3) {
            (Self::Progress, 0) => format!("{worker}: [relay] the branch is ready for review by a peer"),
            (Self::Progress, _) => format!("{worker}: [progress] the parser is in and I am on to its tests"),
            (Self::UrgentReport, 0) => format!("{worker}: it is merged, with evidence on the work item"),
            (Self::UrgentReport, 1) => format!("{worker}: I am blocked, the staging login was denied"),
            (Self::UrgentReport, _) => format!("{worker}: should we keep the old flag?"),
            (Self::StillWorking, _) => "pane w1:p1 settled, status working, completion unverified".into(),
            (Self::UrgentWatch, 0) => format!("{pane} settled, status blocked"),
            (Self::UrgentWatch, 1) => format!("{pane} failed: its turn ended with an error"),
            (Self::UrgentWatch, _) => format!("{pane} is gone"),
            (Self::ServiceRound, _) => "Time for the service's round: go over the board".into(),
            (Self::TaskEnded, _) => "Your trace of the release branch has finished".into(),
            (Self::Reminder, _) => "Your reminder: go over the merge queue".into(),
            (Self::Owner, _) => "Tell me where the release stands".into(),
        }
    }
}

pub fn plan() -> Vec<Period> {
    let mut rng = Rng::with_seed(SEED);
    let mut periods: Vec<_> = (0..PERIODS).map(|_| Period::default()).collect();

    let mut wakes = shuffled(&WAKES, &mut rng);
    let conversation = rng.usize(..PERIODS) * WAKES_A_PERIOD;
    wakes.splice(conversation..conversation, [Wake::Owner; WAKES_A_PERIOD]);
    for (number, wake) in wakes.into_iter().enumerate() {
        let tag = format!("(n{number})");
        let notice =
            Notice { text: format!("{} {tag}", wake.text(number)), tag, wake, growth: growth(&mut rng) };
        periods[number / WAKES_A_PERIOD].notices.push(notice);
    }

    let mut waits: Vec<_> = shuffled(&WAITS, &mut rng).into_iter().map(Some).collect();
    waits.resize(WORKERS.iter().map(|(_, turns)| turns).sum(), None);
    rng.shuffle(&mut waits);
    for (worker, (name, turns)) in WORKERS.into_iter().enumerate() {
        for turn in 0..turns {
            let growth = std::array::from_fn(|_| growth(&mut rng));
            let part = Part { tag: format!("{name}{turn:02}"), worker, growth, wait: waits.pop().flatten() };
            periods[turn * PERIODS / turns].parts.push(part);
        }
    }
    periods
}

fn shuffled<T: Copy>(counts: &[(T, usize)], rng: &mut Rng) -> Vec<T> {
    let mut all: Vec<_> = counts.iter().flat_map(|&(item, count)| std::iter::repeat_n(item, count)).collect();
    rng.shuffle(&mut all);
    all
}

/// What `SCALE` calls add to a context. Each is log-normal, with the median and mean of public transcripts.
fn growth(rng: &mut Rng) -> u64 {
    const MEDIAN: f64 = 738.0;
    const MEAN: f64 = 1_384.0;
    let spread = (2.0 * (MEAN / MEDIAN).ln()).sqrt();
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (0..SCALE).map(|_| (MEDIAN * (spread * normal()).exp()) as u64).sum()
}
