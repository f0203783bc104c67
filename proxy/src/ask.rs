//! Asks an approver about unlisted targets, once for all the attempts that are waiting.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use outgate_matcher::Target;

use crate::stream::lock;

/// Silence for this long is a no.
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
/// More open questions than this are a flood, and get a no unasked.
const MAX_OPEN_QUESTIONS: usize = 32;
const MAX_REMEMBERED: usize = 4096;

/// Decides about a target that no rule names. It cannot override a deny rule or the address guard.
pub trait Approver: Send + Sync + 'static {
    /// Answers for `target`. The future is dropped after 30 seconds, which counts as [`Answer::No`].
    fn approve(&self, target: Target) -> impl Future<Output = Answer> + Send;
}

impl<F, A> Approver for F
where
    F: Fn(Target) -> A + Send + Sync + 'static,
    A: Future<Output = Answer> + Send,
{
    fn approve(&self, target: Target) -> impl Future<Output = Answer> + Send {
        self(target)
    }
}

/// An approver's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Allows the attempts that are waiting.
    Once,
    /// Allows the target until the policy is next replaced.
    UntilReload,
    /// Allows the target for as long as the proxy runs.
    Yes,
    /// Refuses the attempts that are waiting.
    No,
    /// Refuses the target for as long as the proxy runs, so that retries do not ask again.
    Never,
}

#[derive(Default)]
struct Answers {
    open: HashMap<Target, Shared<BoxFuture<'static, Answer>>>,
    remembered: HashMap<Target, Answer>,
}

pub(crate) struct Asker {
    ask: Box<dyn Fn(Target) -> BoxFuture<'static, Answer> + Send + Sync>,
    answers: Arc<Mutex<Answers>>,
}

impl Asker {
    pub(crate) fn new(approver: impl Approver) -> Self {
        let approver = Arc::new(approver);
        let ask = move |target| {
            let approver = approver.clone();
            async move { approver.approve(target).await }.boxed()
        };
        Self {
            ask: Box::new(ask),
            answers: Arc::default(),
        }
    }

    pub(crate) async fn approves(&self, target: &Target) -> bool {
        matches!(
            self.answer(target).await,
            Answer::Once | Answer::UntilReload | Answer::Yes
        )
    }

    fn answer(&self, target: &Target) -> BoxFuture<'static, Answer> {
        let mut answers = lock(&self.answers);
        if let Some(open) = answers.open.get(target) {
            return open.clone().boxed();
        }
        let flooded = (answers.open.len() >= MAX_OPEN_QUESTIONS).then_some(Answer::No);
        if let Some(answer) = answers.remembered.get(target).copied().or(flooded) {
            return std::future::ready(answer).boxed();
        }
        let (asking, shared, asked) = (
            (self.ask)(target.clone()),
            self.answers.clone(),
            target.clone(),
        );
        // Its own task, so that the question outlives a client that gives up.
        let task = tokio::spawn(async move {
            let asking = std::panic::AssertUnwindSafe(asking).catch_unwind();
            let answer = tokio::time::timeout(ANSWER_DEADLINE, asking)
                .await
                .ok()
                .and_then(Result::ok);
            let answer = answer.unwrap_or(Answer::No);
            let mut answers = lock(&shared);
            answers.open.remove(&asked);
            if !matches!(answer, Answer::Once | Answer::No)
                && answers.remembered.len() < MAX_REMEMBERED
            {
                answers.remembered.insert(asked, answer);
            }
            answer
        });
        let open = task
            .map(|answer| answer.unwrap_or(Answer::No))
            .boxed()
            .shared();
        answers.open.insert(target.clone(), open.clone());
        open.boxed()
    }

    pub(crate) fn forget_until_reload(&self) {
        lock(&self.answers)
            .remembered
            .retain(|_, answer| *answer != Answer::UntilReload);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn asker(answer: Answer, after: u64) -> (Asker, Arc<AtomicUsize>, Target) {
        let count = Arc::new(AtomicUsize::new(0));
        let asked = count.clone();
        let asker = Asker::new(move |_| {
            asked.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_secs(after)).map(move |()| answer)
        });
        (asker, count, "example.com:443".parse().unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn one_question_covers_concurrent_attempts_and_once_is_not_remembered() {
        let (asker, count, target) = asker(Answer::Once, 1);
        assert_eq!(
            tokio::join!(asker.approves(&target), asker.approves(&target)),
            (true, true)
        );
        assert_eq!(count.load(Ordering::Relaxed), 1);
        assert!(asker.approves(&target).await);
        assert_eq!(count.load(Ordering::Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reload_forgets_only_what_was_allowed_until_then() {
        for (answer, questions) in [(Answer::UntilReload, 2), (Answer::Yes, 1)] {
            let (asker, count, target) = asker(answer, 1);
            assert!(asker.approves(&target).await && asker.approves(&target).await);
            asker.forget_until_reload();
            assert!(asker.approves(&target).await);
            assert_eq!(count.load(Ordering::Relaxed), questions);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn no_answer_is_a_no() {
        let (asker, _, target) = asker(Answer::Yes, 31);
        assert!(!asker.approves(&target).await);
    }
}
