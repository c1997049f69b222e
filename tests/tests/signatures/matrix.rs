//! The same signatures under each attribute. Being a `macro_rules!`, it tests use from one too.

use std::collections::HashMap;

use crate::{Book, OVERLAPS, RUNS, book, fresh, is_cached, load};

/// Needs `Input`, `Output`, `work(Input) -> Output` and `check(call)` in scope. `$method` is the attribute for
/// methods, `$skipping` for functions with a `context` argument that is not in the key, and `$both` for both.
macro_rules! signatures {
    (#[$attribute:meta] #[$skipping:meta]) => {
        signatures!(#[$attribute] #[$attribute] #[$skipping] #[$skipping]);
    };
    (#[$attribute:meta] #[$method:meta] #[$skipping:meta] #[$both:meta]) => {
        use std::error::Error;
        use std::rc::Rc;
        use std::sync::Arc;

        use crate::{AppError, AppResult, Path, send};

        #[derive(Default)]
        struct Service {
            calls: u32,
        }

        impl Service {
            const STEP: u32 = 1;

            #[$method]
            async fn shared(&self, input: Input) -> AppResult<Output> {
                assert_eq!(self.calls, 0);
                Ok(work(input).await)
            }

            #[$method]
            async fn exclusive(&mut self, input: Input) -> AppResult<Output> {
                self.calls += Self::STEP;
                Ok(work(input).await)
            }

            #[$method]
            async fn counted(self: Arc<Self>, input: Input) -> AppResult<Output> {
                drop(self);
                Ok(work(input).await)
            }

            #[$attribute]
            async fn associated(input: Input) -> AppResult<Output> {
                assert_eq!(Self::default().calls, 0);
                Ok(work(input).await)
            }
        }

        #[tokio::test]
        async fn receivers() {
            check(async |input| send(Service::default().shared(input)).await.unwrap()).await;
            check(async |input| send(Service::default().exclusive(input)).await.unwrap()).await;
            check(async |input| send(Arc::new(Service::default()).counted(input)).await.unwrap()).await;
            check(async |input| send(Service::associated(input)).await.unwrap()).await;
        }

        trait Native {
            async fn required(&self, input: Input) -> AppResult<Output>;

            fn desugared(&self, input: Input) -> impl Future<Output = AppResult<Output>> + Send;

            #[$attribute]
            async fn provided(&self, input: Input) -> AppResult<Output> {
                Ok(work(input).await)
            }
        }

        impl Native for Service {
            #[$attribute]
            async fn required(&self, input: Input) -> AppResult<Output> {
                Ok(work(input).await)
            }

            #[$attribute]
            fn desugared(&self, input: Input) -> impl Future<Output = AppResult<Output>> + Send {
                async move { Ok(work(input).await) }
            }
        }

        #[async_trait::async_trait]
        trait Boxed: Sync {
            async fn borrowing(&self, context: &str, input: Input) -> AppResult<Output>;

            async fn destructuring(
                &self,
                path: Path<(u8, Input)>,
                unused: u8,
            ) -> Result<Output, Box<dyn Error>>;

            #[$attribute]
            async fn by_default(&self, input: Input) -> AppResult<Output> {
                Ok(work(input).await)
            }
        }

        #[async_trait::async_trait]
        impl Boxed for Service {
            #[tracing::instrument(skip(self))]
            #[$both]
            async fn borrowing(&self, context: &str, input: Input) -> AppResult<Output> {
                assert_eq!((self.calls, context), (0, "context"));
                Ok(work(input).await)
            }

            #[$skipping]
            #[tracing::instrument(skip_all)]
            async fn destructuring(
                &self,
                Path((context, input)): Path<(u8, Input)>,
                _: u8,
            ) -> Result<Output, Box<dyn Error>> {
                assert_eq!(context, 1);
                Ok(work(input).await)
            }
        }

        #[tokio::test]
        async fn traits() {
            let service = Service::default();
            check(async |input| send(service.required(input)).await.unwrap()).await;
            check(async |input| service.desugared(input).await.unwrap()).await;
            check(async |input| send(service.provided(input)).await.unwrap()).await;
            let boxed: &dyn Boxed = &service;
            check(async |input| boxed.borrowing("context", input).await.unwrap()).await;
            check(async |input| boxed.destructuring(Path((1, input)), 0).await.unwrap()).await;
            check(async |input| boxed.by_default(input).await.unwrap()).await;
        }

        #[tracing::instrument]
        #[$attribute]
        async fn span_above(input: Input) -> AppResult<Output> {
            Ok(work(input).await)
        }

        #[$attribute]
        #[tracing::instrument(err)]
        async fn span_below(input: Input) -> AppResult<Output> {
            Ok(work(input).await)
        }

        #[$skipping]
        async fn handler(Path((context, input)): Path<(String, Input)>) -> AppResult<Output> {
            drop(context);
            Ok(work(input).await)
        }

        #[$skipping]
        async fn mutable(mut context: u32, mut input: Input) -> AppResult<Output> {
            context += 1;
            assert_eq!(context, 1);
            Ok(work(std::mem::take(&mut input)).await)
        }

        #[$skipping]
        async fn anonymous(context: impl AsRef<str> + Clone, input: Input) -> AppResult<Output> {
            assert_eq!(context.as_ref(), "context");
            Ok(work(input).await)
        }

        struct Transaction<'pool>(&'pool str, u32);

        #[$skipping]
        async fn transactional(context: &mut Transaction<'_>, input: Input) -> AppResult<Output> {
            let output = work(input).await;
            context.1 += 1;
            assert_eq!(context.0, "pool");
            Ok(output)
        }

        #[$attribute]
        async fn unsendable(input: Input) -> AppResult<Output> {
            let held = Rc::new(());
            let output = work(input).await;
            drop(held);
            Ok(output)
        }

        #[tokio::test]
        async fn arguments_and_bodies() {
            check(async |input| send(span_above(input)).await.unwrap()).await;
            check(async |input| send(span_below(input)).await.unwrap()).await;
            check(async |input| send(handler(Path((String::new(), input)))).await.unwrap()).await;
            check(async |input| send(mutable(0, input)).await.unwrap()).await;
            check(async |input| send(anonymous("context", input)).await.unwrap()).await;
            check(async |input| send(transactional(&mut Transaction("pool", 0), input)).await.unwrap()).await;
            check(async |input| unsendable(input).await.unwrap()).await;
        }

        #[$attribute]
        async fn with_anyhow(input: Input) -> anyhow::Result<Output> {
            anyhow::ensure!("1".parse::<u8>()? == 1);
            Ok(work(input).await)
        }

        #[$attribute]
        async fn with_io(input: Input) -> std::io::Result<Output> {
            Ok(work(input).await)
        }

        type Alias = Result<Output, AppError>;

        #[$attribute]
        async fn with_alias(input: Input) -> Alias {
            Ok(work(input).await)
        }

        #[$attribute]
        async fn with_boxed_error(input: Input) -> Result<Output, Box<dyn Error>> {
            let (number, text) = ("1".parse::<u8>()?, String::from_utf8(vec![b'a'])?);
            if number == 0 || text.is_empty() {
                return Err(Box::new(AppError::Down));
            }
            Ok(work(input).await)
        }

        #[$skipping]
        async fn with_trait_objects(
            context: &(dyn Error + Sync),
            input: Input,
        ) -> Result<Output, Box<dyn Error + Send + Sync>> {
            assert!(context.source().is_none());
            Ok(work(input).await)
        }

        #[tokio::test]
        async fn results() {
            check(async |input| send(with_trait_objects(&AppError::Down, input)).await.unwrap()).await;
            check(async |input| send(with_anyhow(input)).await.unwrap()).await;
            check(async |input| send(with_io(input)).await.unwrap()).await;
            check(async |input| send(with_alias(input)).await.unwrap()).await;
            check(async |input| send(with_boxed_error(input)).await.unwrap()).await;
        }
    };
}

mod cacheable {
    use cache_runtime::distributed_cacheable;

    use super::{Book as Output, fresh, load as work};

    type Input = u64;

    async fn check(call: impl AsyncFn(Input) -> Output) {
        let _runtime = fresh();
        assert_eq!([call(7).await.run, call(8).await.run, call(7).await.run], [1, 2, 1]);
    }

    signatures! {
        #[distributed_cacheable(cache = "books", key = "{input}")]
        #[distributed_cacheable(cache = "books", key = "{input}", skip(self))]
        #[distributed_cacheable(cache = "books", key = "{input}", skip(context))]
        #[distributed_cacheable(cache = "books", key = "{input}", skip(self, context))]
    }
}

mod batch {
    use cache_runtime::distributed_cacheable_batch;

    use super::{Book, HashMap, fresh, load};

    type Input = Vec<u64>;
    type Output = HashMap<u64, Book>;

    async fn work(ids: Input) -> Output {
        let mut books = Output::new();
        for id in ids {
            books.insert(id, load(id).await);
        }
        books
    }

    async fn check(call: impl AsyncFn(Input) -> Output) {
        let _runtime = fresh();
        call(vec![7]).await;
        let books = call(vec![8, 7]).await;
        assert_eq!([books[&7].run, books[&8].run], [1, 2]);
    }

    signatures! {
        #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in input))]
        #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in input), skip(self))]
        #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in input), skip(context))]
        #[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in input), skip(self, context))]
    }
}

mod evict {
    use cache_runtime::cache_evict;

    use super::{Book as Output, book, fresh, is_cached, load as work};

    type Input = u64;

    async fn check(call: impl AsyncFn(Input) -> Output) {
        let _runtime = fresh();
        tokio::join!(book(7), book(8));
        call(7).await;
        assert_eq!([is_cached(7).await, is_cached(8).await], [false, true]);
    }

    signatures! {
        #[cache_evict(cache = "books", key = "{input}")]
        #[cache_evict(tags = ["book:{result.id}"], only_on_ok)]
    }
}

mod put {
    use cache_runtime::cache_put;

    use super::{Book as Output, book, fresh, load as work};

    type Input = u64;

    async fn check(call: impl AsyncFn(Input) -> Output) {
        let _runtime = fresh();
        book(7).await;
        let written = call(7).await;
        assert_eq!((written.run, book(7).await), (2, written));
    }

    signatures! {
        #[cache_put(cache = "books", key = "{input}", tags = ["book:{input}"])]
        #[cache_put(cache = "books", key = "{input}", tags = ["book:{input}"])]
    }
}

mod lock {
    use cache_runtime::distributed_lock;

    use super::{Book as Output, OVERLAPS, RUNS, fresh, load as work};

    type Input = u64;

    async fn check(call: impl AsyncFn(Input) -> Output) {
        let _runtime = fresh();
        tokio::join!(call(7), call(7), call(7));
        assert_eq!((RUNS.get(), OVERLAPS.get()), (3, 0));
    }

    signatures! {
        #[distributed_lock(key = "book:{input}")]
        #[distributed_lock(key = "book:{input}", wait = 1m, lease = 5s)]
    }
}
