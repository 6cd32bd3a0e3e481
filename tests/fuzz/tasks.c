// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tasks, locks and a virtual clock, on one thread.
 *
 * All that can happen is a work item: timers, the fabric's events, and
 * the waking of a sleeper. Each runs in a task, a coroutine, until it sleeps or ends.
 * One task at a time can also be paused wherever it holds no spinlock, which gives
 * the interleavings of two CPUs. Time passes only when nothing is ready.
 */
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "fuzz.h"

#define MAX_TASKS	4096
#define WHEEL_SIZE	512
#define STACK_SIZE	SZ_128K
/* Steps without any time passing that count as a livelock. */
#define MAX_STEPS	200000
/* Others may spin until the paused task goes on. */
#define MAX_PAUSE	2000
#define MAX_CALL_TIME	(300 * HZ)

struct task {
	void *registers[5];
	const void *stack;
	size_t stack_size;
	struct work_struct *work;	/* NULL if it is free; may have been freed */
	struct hlist_node node;		/* among those that run a work item */
	struct workqueue_struct *queue;
	struct work_struct wakeup;
	const void *event;
	int spinlocks, mutexes, bh_off, rcu;
	bool in_softirq;
};

unsigned long jiffies, grace_period;
void (*clock_watcher)(void);

static struct task driver, tasks[MAX_TASKS], *current = &driver, *paused;
static int nr_tasks;
static struct hlist_node *running[MAX_TASKS - 3];
/* What is due, in the order of queueing; and the rest, by the jiffy at which it will be. */
static LIST_HEAD(pending);
static struct list_head wheel[WHEEL_SIZE];
static unsigned long serial;
static struct rcu_head *rcu_garbage;
static unsigned int pause_countdown;
static u32 shuffle;
static struct work_struct call_work;
static void (*call_function)(void);
static const char work_ended;

/* The sanitizer would make a system call for each longjmp(), which halves the speed. */
__attribute__((no_sanitize("address"))) static noinline void jump_to(struct task *task)
{
	__builtin_longjmp(task->registers, 1);
}

__attribute__((no_sanitize("address"))) static void switch_to(struct task *task)
{
	struct task *self = current;
	void *fake_stack;

	current = task;
	__sanitizer_start_switch_fiber(&fake_stack, task->stack, task->stack_size);
	if (!__builtin_setjmp(self->registers))
		jump_to(task);
	__sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static void task_main(void)
{
	struct task *self = current;

	__sanitizer_finish_switch_fiber(NULL, &driver.stack, &driver.stack_size);
	for (;;) {
		switch_to(&driver);
		self->work->func(self->work);
		CHECK(!self->spinlocks && !self->mutexes && !self->bh_off && !self->rcu);
		hash_del(&self->node);
		self->work = NULL;
		self->queue = NULL;
		wake_up_all(&work_ended);
	}
}

/* setcontext() makes a system call, so it is used only to get on to a new stack. */
static void task_create(struct task *task)
{
	static ucontext_t context;
	void *fake_stack;

	CHECK(!getcontext(&context));
	context.uc_stack.ss_size = STACK_SIZE;
	context.uc_stack.ss_sp = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(context.uc_stack.ss_sp != MAP_FAILED);
	makecontext(&context, task_main, 0);
	task->stack = context.uc_stack.ss_sp;
	task->stack_size = STACK_SIZE;

	current = task;
	__sanitizer_start_switch_fiber(&fake_stack, task->stack, task->stack_size);
	if (!__builtin_setjmp(driver.registers))
		setcontext(&context);
	__sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static struct hlist_node **running_bucket(const struct work_struct *work)
{
	return &running[(uintptr_t)work % ARRAY_SIZE(running)];
}

/* The task that runs @work, or NULL. */
static struct task *task_of(const struct work_struct *work)
{
	struct task *task;

	hlist_for_each_entry(task, running_bucket(work), node) {
		if (task->work == work)
			break;
	}
	return task;
}

static struct task *task_find_free(void)
{
	for (int i = 0; i < nr_tasks; i++) {
		if (!tasks[i].work)
			return &tasks[i];
	}
	CHECK(nr_tasks < MAX_TASKS);
	if (!tasks[nr_tasks].stack)
		task_create(&tasks[nr_tasks]);
	return &tasks[nr_tasks++];
}

bool work_queue(struct workqueue_struct *queue, struct work_struct *work, unsigned long delay)
{
	if (work_pending(work) || work->cancelling)
		return false;
	work->queue = queue;
	work->due = jiffies + delay;
	work->serial = serial++;
	list_add_tail(&work->node, (long)delay > 0 ? &wheel[work->due % WHEEL_SIZE] : &pending);
	return true;
}

static void work_make_due(struct work_struct *work)
{
	struct work_struct *before;

	list_del(&work->node);
	work->due = jiffies;
	list_for_each_entry_reverse(before, &pending, node) {
		if (before->serial < work->serial)
			break;
	}
	list_add(&work->node, &before->node);
}

bool cancel_work(struct work_struct *work)
{
	if (!work_pending(work))
		return false;
	list_del(&work->node);
	return true;
}

bool work_move(struct workqueue_struct *queue, struct work_struct *work, unsigned long delay)
{
	bool was_pending = cancel_work(work);

	work_queue(queue, work, delay);
	return was_pending;
}

bool cancel_work_sync(struct work_struct *work)
{
	bool was_pending = cancel_work(work);

	work->cancelling = true;
	/* Somebody may be flushing it. */
	wake_up_all(&work_ended);
	wait_var_event(&work_ended, !task_of(work));
	work->cancelling = false;
	return was_pending;
}

void flush_work(struct work_struct *work)
{
	if (work_pending(work))
		work_make_due(work);
	wait_var_event(&work_ended, !task_of(work) &&
		       !(work_pending(work) && time_after_eq(jiffies, work->due)));
}

static bool queue_is_busy(const struct workqueue_struct *queue)
{
	struct work_struct *work;

	for (int i = 0; i < nr_tasks; i++) {
		if (tasks[i].queue == queue)
			return true;
	}
	list_for_each_entry(work, &pending, node) {
		if (work->queue == queue)
			return true;
	}
	for (int i = 0; i < WHEEL_SIZE; i++) {
		list_for_each_entry(work, &wheel[i], node)
			CHECK(work->queue != queue);
	}
	return false;
}

void destroy_workqueue(struct workqueue_struct *queue)
{
	wait_var_event(&work_ended, !queue_is_busy(queue));
	kfree(queue);
}

static void timer_fire(struct work_struct *work)
{
	struct timer_list *timer = container_of(work, struct timer_list, work);

	softirq_enter();
	timer->function(timer);
	softirq_exit();
}

void timer_setup(struct timer_list *timer, void (*function)(struct timer_list *), int flags)
{
	INIT_WORK(&timer->work, timer_fire);
	timer->function = function;
}

static bool task_is_atomic(const struct task *task)
{
	return task && (task->spinlocks || task->bh_off || task->rcu);
}

void might_sleep(void)
{
	CHECK(!task_is_atomic(current));
}

/* Returns the time left. */
long task_sleep(const void *event, long timeout)
{
	unsigned long start = jiffies;

	CHECK(current != &driver);
	might_sleep();
	current->event = event;
	if (timeout != MAX_SCHEDULE_TIMEOUT)
		work_queue(NULL, &current->wakeup, timeout);
	switch_to(&driver);
	current->event = NULL;
	if (timeout == MAX_SCHEDULE_TIMEOUT)
		return timeout;
	return max(timeout - (long)(jiffies - start), 0L);
}

void wake_up_all(const void *event)
{
	for (int i = 0; i < nr_tasks; i++) {
		if (tasks[i].event == event) {
			tasks[i].event = NULL;
			work_move(NULL, &tasks[i].wakeup, 0);
		}
	}
}

long wait_for_completion_timeout(struct completion *completion, long timeout)
{
	timeout = wait_var_event_timeout(completion, completion->done > 0, timeout);
	completion->done -= !!timeout;
	return timeout;
}

static void pause_point(void)
{
	if (current == &driver || current->spinlocks || !pause_countdown || --pause_countdown)
		return;
	note("a task is paused");
	if (tracing)
		__sanitizer_print_stack_trace();
	paused = current;
	switch_to(&driver);
}

void spin_lock(spinlock_t *lock)
{
	pause_point();
	CHECK(!lock->held);
	lock->held = true;
	lock->in_softirq |= current->in_softirq;
	lock->with_softirqs_on |= !current->bh_off;
	CHECK(!lock->in_softirq || !lock->with_softirqs_on);
	current->spinlocks++;
}

void spin_unlock(spinlock_t *lock)
{
	CHECK(lock->held);
	lock->held = false;
	current->spinlocks--;
	pause_point();
}

void mutex_lock(struct mutex *mutex)
{
	CHECK(mutex->held != current);
	pause_point();
	wait_var_event(mutex, !mutex->held);
	mutex->held = current;
	current->mutexes++;
}

void mutex_unlock(struct mutex *mutex)
{
	CHECK(mutex->held == current);
	mutex->held = NULL;
	current->mutexes--;
	wake_up_all(mutex);
	pause_point();
}

void local_bh_disable(void)
{
	pause_point();
	current->bh_off++;
}

void local_bh_enable(void)
{
	CHECK(current->bh_off-- > 0);
	pause_point();
}

bool softirqs_are_off(void)
{
	return current->bh_off;
}

void softirq_enter(void)
{
	current->bh_off++;
	current->in_softirq = true;
}

void softirq_exit(void)
{
	current->in_softirq = false;
	current->bh_off--;
}

void rcu_read_lock(void)
{
	current->rcu++;
}

void rcu_read_unlock(void)
{
	CHECK(current->rcu-- > 0);
}

/* Only the paused task can be in a read section while another runs. */
void synchronize_rcu(void)
{
	task_sleep(NULL, grace_period);
	wait_var_event(&paused, !task_is_atomic(paused));
}

void rcu_free(struct rcu_head *head, void *object)
{
	*head = (struct rcu_head) { rcu_garbage, object };
	rcu_garbage = head;
}

static void task_resume(struct task *task)
{
	switch_to(task);
	/* After a burst, searches would otherwise go through thousands of free tasks. */
	while (nr_tasks && !tasks[nr_tasks - 1].work)
		nr_tasks--;
	while (rcu_garbage && !task_is_atomic(paused))
		kfree(xchg(&rcu_garbage, rcu_garbage->next)->object);
}

static void work_run(struct work_struct *work)
{
	struct task *task = container_of(work, struct task, wakeup);

	list_del(&work->node);
	if (work->func) {
		task = task_find_free();
		hash_insert(running_bucket(work), &task->node);
		task->work = work;
		task->queue = work->queue;
	}
	task_resume(task);
}

static bool tasks_step(void)
{
	struct work_struct *work, *chosen = NULL;
	unsigned int ready = 0;

	list_for_each_entry(work, &pending, node) {
		if (task_of(work))
			continue;
		if (!shuffle) {
			chosen = work;
			break;
		}
		shuffle = (shuffle * 1664525 + 1013904223) ?: 1;
		if ((shuffle >> 16) % ++ready == 0)
			chosen = work;
	}
	if (chosen)
		work_run(chosen);
	return chosen;
}

void tasks_shuffle(u32 seed)
{
	shuffle = seed;
}

void tasks_unpause(void)
{
	pause_countdown = 0;
	if (!paused)
		return;
	note("the task goes on");
	wake_up_all(&paused);
	task_resume(xchg(&paused, NULL));
}

void tasks_pause_at(unsigned int nth)
{
	tasks_unpause();
	pause_countdown = nth;
}

void tasks_run(unsigned int steps)
{
	while (steps && tasks_step())
		steps--;
}

void tasks_settle(void)
{
	for (int steps = 0; tasks_step(); steps++) {
		CHECK(steps < MAX_STEPS);
		if (steps == MAX_PAUSE)
			tasks_unpause();
	}
}

/* Moves the clock to the next work item, but not past @limit. */
static void clock_advance(unsigned long limit)
{
	struct work_struct *work, *next;
	bool found = false;

	while (!found && time_before(jiffies, limit)) {
		jiffies++;
		list_for_each_entry_safe(work, next, &wheel[jiffies % WHEEL_SIZE], node) {
			if (work->due != jiffies)
				continue;
			work_make_due(work);
			found = true;
		}
	}
	if (clock_watcher)
		clock_watcher();
}

/* It stops early if a task is paused, and leaves what is due at the end to the caller. */
void tasks_pass_time(unsigned long time)
{
	unsigned long end = jiffies + time;

	if (paused)
		tasks_unpause();
	while (time_before(jiffies, end)) {
		tasks_settle();
		if (paused)
			return;
		clock_advance(end);
	}
}

static void call_run(struct work_struct *work)
{
	call_function();
}

static void call_await(bool through_pause)
{
	unsigned long limit = jiffies + MAX_CALL_TIME;
	int steps = 0;

	while (task_of(&call_work)) {
		if (paused && paused->work == &call_work && !through_pause)
			return;
		CHECK(steps++ < MAX_STEPS && time_before(jiffies, limit));
		if (tasks_step() && (!paused || steps < MAX_PAUSE))
			continue;
		if (paused)
			tasks_unpause();
		else
			clock_advance(limit);
	}
}

void tasks_finish_call(void)
{
	if (paused && paused->work == &call_work)
		tasks_unpause();
	call_await(true);
}

void tasks_call(void (*function)(void))
{
	tasks_finish_call();
	call_function = function;
	work_queue(NULL, &call_work, 0);
	work_run(&call_work);
	call_await(false);
}

void tasks_start(unsigned long until_wrap)
{
	jiffies = -until_wrap;
	grace_period = 0;
	clock_watcher = NULL;
	shuffle = 0;
	nr_tasks = 0;
	INIT_WORK(&call_work, call_run);
	for (int i = 0; i < WHEEL_SIZE; i++)
		INIT_LIST_HEAD(&wheel[i]);
}

void tasks_check_clean(void)
{
	CHECK(list_empty(&pending) && !rcu_garbage);
	for (int i = 0; i < WHEEL_SIZE; i++)
		CHECK(list_empty(&wheel[i]));
	for (int i = 0; i < nr_tasks; i++)
		CHECK(!tasks[i].work);
}
