//! Asks an approver about unlisted targets, once for all the attempts that are waiting.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use outgate_matcher::Target;
use parking_lot::Mutex;
use tokio::time::timeout;

/// If the approver is silent for this long, the answer is no.
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
/// While this many questions are open, further targets are refused without asking.
const MAX_OPEN_QUESTIONS: usize = 32;
/// Past this many remembered answers, a new one covers only the attempts that are waiting.
const MAX_REMEMBERED: usize = 4096;

/// Decides about a target that no rule names. It cannot override a deny rule or the address guard.
pub trait Approver: Send + Sync + 'static {
    /// Answers for `target`. After 30 seconds the future is dropped, which means [`Answer::No`].
    fn approve(&self, target: Target) -> impl Future<Output = Answer> + Send;

    /// Answers for the [`NamedClient`](crate::NamedClient) called `client`, and for it alone.
    fn approve_for(&self, client: &str, target: Target) -> impl Future<Output = Answer> + Send {
        let _ = client;
        self.approve(target)
    }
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

/// Whether an approver has let a target through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approval {
    Given,
    /// The approver said no, or was never asked.
    NotGiven,
}

/// An approver, and the answers that it has given.
pub(crate) struct Approvals {
    approver: Arc<Ask>,
    /// The named client whose questions these are.
    client: Option<Arc<str>>,
    answers: Arc<Mutex<Answers>>,
}

type Ask = dyn Fn(Option<Arc<str>>, Target) -> FutureAnswer + Send + Sync;
type FutureAnswer = BoxFuture<'static, Answer>;

#[derive(Default)]
struct Answers {
    awaited: HashMap<Target, future::Shared<FutureAnswer>>,
    remembered: HashMap<Target, Answer>,
}

impl Approvals {
    pub(crate) fn new(approver: impl Approver) -> Self {
        let approver = Arc::new(approver);
        let boxed = move |client: Option<Arc<str>>, target| {
            let approver = approver.clone();
            let question = async move {
                match client {
                    Some(client) => approver.approve_for(&client, target).await,
                    None => approver.approve(target).await,
                }
            };
            question.boxed()
        };
        Self {
            approver: Arc::new(boxed),
            client: None,
            answers: Arc::default(),
        }
    }

    /// The same approver, with none of its answers.
    pub(crate) fn for_client(&self, client: Option<Arc<str>>) -> Self {
        Self {
            approver: self.approver.clone(),
            client,
            answers: Arc::default(),
        }
    }

    pub(crate) async fn ask(&self, target: &Target) -> Approval {
        match self.answer(target).await {
            Answer::Once | Answer::UntilReload | Answer::Yes => Approval::Given,
            Answer::No | Answer::Never => Approval::NotGiven,
        }
    }

    /// Forgets the answers that held only until the next reload.
    pub(crate) fn forget_until_reload(&self) {
        let remembered = &mut self.answers.lock().remembered;
        remembered.retain(|_, answer| *answer != Answer::UntilReload);
    }

    fn answer(&self, target: &Target) -> FutureAnswer {
        let mut answers = self.answers.lock();
        if let Some(awaited) = answers.awaited.get(target) {
            return awaited.clone().boxed();
        }
        if let Some(&answer) = answers.remembered.get(target) {
            return future::ready(answer).boxed();
        }
        if answers.awaited.len() >= MAX_OPEN_QUESTIONS {
            return future::ready(Answer::No).boxed();
        }
        let awaited = self.spawn_question(target.clone()).shared();
        answers.awaited.insert(target.clone(), awaited.clone());
        awaited.boxed()
    }

    /// The question gets a task of its own, so that it outlives a client that gives up.
    fn spawn_question(&self, target: Target) -> FutureAnswer {
        let question = (self.approver)(self.client.clone(), target.clone());
        let answers = self.answers.clone();
        let task = tokio::spawn(async move {
            let question = AssertUnwindSafe(question).catch_unwind();
            let answer = match timeout(ANSWER_DEADLINE, question).await {
                Ok(Ok(answer)) => answer,
                // The approver panicked, or took too long.
                Ok(Err(_)) | Err(_) => Answer::No,
            };
            answers.lock().settle(target, answer);
            answer
        });
        async move { task.await.unwrap_or(Answer::No) }.boxed()
    }
}

impl Answers {
    fn settle(&mut self, target: Target, answer: Answer) {
        self.awaited.remove(&target);
        let lasts = matches!(answer, Answer::UntilReload | Answer::Yes | Answer::Never);
        if lasts && self.remembered.len() < MAX_REMEMBERED {
            self.remembered.insert(target, answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// An approver that always gives one answer, and counts its questions.
    struct Scripted {
        approvals: Approvals,
        questions: Arc<AtomicUsize>,
    }

    impl Scripted {
        fn new(answer: Answer, delay: Duration) -> Self {
            let questions = Arc::new(AtomicUsize::new(0));
            let counter = questions.clone();
            let approvals = Approvals::new(move |_| {
                counter.fetch_add(1, Ordering::Relaxed);
                async move {
                    tokio::time::sleep(delay).await;
                    answer
                }
            });
            Self {
                approvals,
                questions,
            }
        }

        async fn ask(&self) -> Approval {
            self.approvals
                .ask(&"example.com:443".parse().unwrap())
                .await
        }

        fn questions(&self) -> usize {
            self.questions.load(Ordering::Relaxed)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_question_covers_concurrent_attempts() {
        let approver = Scripted::new(Answer::Once, SECOND);
        let approvals = tokio::join!(approver.ask(), approver.ask());
        assert_eq!(approvals, (Approval::Given, Approval::Given));
        assert_eq!(approver.questions(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn only_lasting_answers_are_remembered() {
        for (answer, approval, questions) in [
            (Answer::Once, Approval::Given, 2),
            (Answer::No, Approval::NotGiven, 2),
            (Answer::UntilReload, Approval::Given, 1),
            (Answer::Yes, Approval::Given, 1),
            (Answer::Never, Approval::NotGiven, 1),
        ] {
            let approver = Scripted::new(answer, SECOND);
            assert_eq!(approver.ask().await, approval, "{answer:?}");
            assert_eq!(approver.ask().await, approval, "{answer:?}");
            assert_eq!(approver.questions(), questions, "{answer:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reload_forgets_only_what_was_allowed_until_then() {
        for (answer, questions) in [(Answer::UntilReload, 2), (Answer::Yes, 1)] {
            let approver = Scripted::new(answer, SECOND);
            approver.ask().await;
            approver.approvals.forget_until_reload();
            assert_eq!(approver.ask().await, Approval::Given);
            assert_eq!(approver.questions(), questions, "{answer:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_answer_is_a_no() {
        let approver = Scripted::new(Answer::Yes, ANSWER_DEADLINE + SECOND);
        assert_eq!(approver.ask().await, Approval::NotGiven);
    }
}
