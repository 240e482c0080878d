; What every kernel is linked with: parallel loops, and the two ways in, from Python and from XLA.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; ---- Parallel loops

; Threads allowed; `i1 start(pool, job)`, which has another thread call @help(job); XLA's call frame.
%Pool = type { i64, ptr, ptr }

; Task, its record, iterations, iterations in a chunk, next iteration, iterations done, owners, first failure.
; The caller takes chunks too, and waits only for those that were taken, so a busy pool cannot block it. A helper may
; therefore start after the loop is over, which is why the job is on the heap and its last owner frees it.
%Job = type { ptr, ptr, i64, i64, i64, i64, i64, ptr }

define ptr @scopefuse_parallel_for(ptr %pool, ptr %task, ptr %record, i64 %count) {
begin:
  %allowed = load i64, ptr %pool
  %threads = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %allocate, label %alone
alone:
  %outcome = call ptr %task(ptr %record, i64 0, i64 %count)
  ret ptr %outcome
allocate:
  %job = call ptr @malloc(i64 64)
  %allocated = icmp ne ptr %job, null
  br i1 %allocated, label %describe, label %alone
describe:
  %chunks = mul i64 %threads, 64
  %share = sdiv i64 %count, %chunks
  %chunk = call i64 @llvm.smax.i64(i64 %share, i64 1)
  %with.task = insertvalue %Job zeroinitializer, ptr %task, 0
  %with.record = insertvalue %Job %with.task, ptr %record, 1
  %with.count = insertvalue %Job %with.record, i64 %count, 2
  %with.chunk = insertvalue %Job %with.count, i64 %chunk, 3
  %with.owners = insertvalue %Job %with.chunk, i64 %threads, 6
  store %Job %with.owners, ptr %job
  %start.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %start = load ptr, ptr %start.at
  br label %recruit
recruit:
  %recruited = phi i64 [ 1, %describe ], [ %following, %next ]
  %started = call i1 %start(ptr %pool, ptr %job)
  br i1 %started, label %next, label %refused
refused:
  call void @release(ptr %job)
  br label %next
next:
  %following = add i64 %recruited, 1
  %more = icmp slt i64 %following, %threads
  br i1 %more, label %recruit, label %join
join:
  call void @work(ptr %job)
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 5
  br label %poll
poll:
  %polls = phi i64 [ 0, %join ], [ %polled, %wait ], [ %polled, %yield ]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %finished = icmp eq i64 %done, %count
  br i1 %finished, label %end, label %wait
wait:
  ; The last chunk usually ends long before a core that was given away would come back.
  %polled = add i64 %polls, 1
  %patient = icmp ult i64 %polled, 2000000
  br i1 %patient, label %poll, label %yield
yield:
  call i32 @sched_yield()
  br label %poll
end:
  %failure.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %failure = load atomic ptr, ptr %failure.at monotonic, align 8
  call void @release(ptr %job)
  ret ptr %failure
}

define internal void @work(ptr %job) {
begin:
  %fixed = load { ptr, ptr, i64, i64 }, ptr %job
  %task = extractvalue { ptr, ptr, i64, i64 } %fixed, 0
  %record = extractvalue { ptr, ptr, i64, i64 } %fixed, 1
  %count = extractvalue { ptr, ptr, i64, i64 } %fixed, 2
  %chunk = extractvalue { ptr, ptr, i64, i64 } %fixed, 3
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %failure.at = getelementptr %Job, ptr %job, i32 0, i32 7
  br label %take
take:
  %first = atomicrmw add ptr %next.at, i64 %chunk monotonic
  %taken = icmp ult i64 %first, %count
  br i1 %taken, label %run, label %end
run:
  %beyond = add i64 %first, %chunk
  %stop = call i64 @llvm.smin.i64(i64 %beyond, i64 %count)
  %failure = call ptr %task(ptr %record, i64 %first, i64 %stop)
  cmpxchg ptr %failure.at, ptr null, ptr %failure monotonic monotonic
  %length = sub i64 %stop, %first
  atomicrmw add ptr %done.at, i64 %length release
  br label %take
end:
  ret void
}

define internal void @release(ptr %job) {
  %owners.at = getelementptr %Job, ptr %job, i32 0, i32 6
  %owners = atomicrmw sub ptr %owners.at, i64 1 acq_rel
  %last = icmp eq i64 %owners, 1
  %unowned = select i1 %last, ptr %job, ptr null
  call void @free(ptr %unowned)
  ret void
}

define internal ptr @help(ptr %job) {
  call void @work(ptr %job)
  call void @release(ptr %job)
  ret ptr null
}

; ---- From Python: a new thread for each helper

define ptr @scopefuse_call_with_threads(ptr %entry, ptr %words, i64 %threads) {
  %pool = alloca %Pool
  %described = insertvalue %Pool { i64 0, ptr @start_thread, ptr null }, i64 %threads, 0
  store %Pool %described, ptr %pool
  %failure = call ptr %entry(ptr %words, ptr %pool)
  ret ptr %failure
}

define internal i1 @start_thread(ptr %pool, ptr %job) {
  %thread.at = alloca i64
  %status = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @help, ptr %job)
  %started = icmp eq i32 %status, 0
  br i1 %started, label %detach, label %end
detach:
  %thread = load i64, ptr %thread.at
  call i32 @pthread_detach(i64 %thread)
  br label %end
end:
  ret i1 %started
}

; ---- From XLA: helpers come from its thread pool
; The layouts are those of version 0.3 of xla/ffi/api/c_api.h. Most begin with their size and a list of extensions.

%Version = type { i64, ptr, i32, i32 }
; Then the version, an internal table, and the functions.
%Api = type { i64, ptr, %Version, ptr, [13 x ptr] }
; Then the count, the kinds, and the buffers.
%Buffers = type { i64, ptr, i64, ptr, ptr }
; Then the API, the context, the stage, the operands and the results.
%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers }
; Size, kind, next extension, metadata.
%Extension = type { i64, i32, ptr, ptr }
; Size, version, traits, the type of the state.
%Metadata = type { i64, %Version, i32, i64 }
; The arguments of a function of the API: then up to three words.
%Request = type { i64, ptr, ptr, ptr, ptr }

; Calls `entry(buffers, pool)`, with a list of the operands' and then the results' descriptions.
define ptr @scopefuse_call_from_xla(ptr %frame, ptr %entry) {
begin:
  %pool = alloca %Pool
  %extension.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %execute
inspect:
  %kind.at = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %kind = load i32, ptr %kind.at
  %asks.metadata = icmp eq i32 %kind, 1
  br i1 %asks.metadata, label %introduce, label %execute
introduce:
  %metadata.at = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  store %Metadata { i64 48, %Version { i64 24, ptr null, i32 0, i32 3 }, i32 0, i64 0 }, ptr %metadata
  ret ptr null
execute:
  %operands = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %results = getelementptr %Frame, ptr %frame, i32 0, i32 6
  %operand.count = call i64 @count(ptr %operands)
  %result.count = call i64 @count(ptr %results)
  %word.count = add i64 %operand.count, %result.count
  %words = alloca ptr, i64 %word.count
  %result.words = getelementptr ptr, ptr %words, i64 %operand.count
  call void @collect(ptr %operands, ptr %words)
  call void @collect(ptr %results, ptr %result.words)
  %described = insertvalue %Pool { i64 1, ptr @schedule, ptr null }, ptr %frame, 2
  store %Pool %described, ptr %pool
  ; ThreadPool_NumThreads. Where there is no pool it fails, and the count stays 1.
  call i1 @ask_pool(ptr %frame, i64 12, i64 32, ptr %pool, ptr null)
  %failure = call ptr %entry(ptr %words, ptr %pool)
  %failed = icmp ne ptr %failure, null
  br i1 %failed, label %report, label %end
report:
  ; Error_Create, with the code INVALID_ARGUMENT.
  %error = call ptr @ask(ptr %frame, i64 0, i64 28, ptr %failure, ptr inttoptr (i64 3 to ptr), ptr null)
  ret ptr %error
end:
  ret ptr null
}

define internal i64 @count(ptr %buffers) {
  %count.at = getelementptr %Buffers, ptr %buffers, i32 0, i32 2
  %count = load i64, ptr %count.at
  ret i64 %count
}

define internal void @collect(ptr %buffers, ptr %words) {
begin:
  %count = call i64 @count(ptr %buffers)
  %list.at = getelementptr %Buffers, ptr %buffers, i32 0, i32 4
  %list = load ptr, ptr %list.at
  br label %test
test:
  %position = phi i64 [ 0, %begin ], [ %following, %copy ]
  %more = icmp slt i64 %position, %count
  br i1 %more, label %copy, label %end
copy:
  %buffer.at = getelementptr ptr, ptr %list, i64 %position
  %buffer = load ptr, ptr %buffer.at
  %word.at = getelementptr ptr, ptr %words, i64 %position
  store ptr %buffer, ptr %word.at
  %following = add i64 %position, 1
  br label %test
end:
  ret void
}

define internal i1 @schedule(ptr %pool, ptr %job) {
  %frame.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %frame = load ptr, ptr %frame.at
  %handed = call i1 @swap_in_a_mailbox(ptr @mailboxes, ptr %job, ptr null)
  br i1 %handed, label %end, label %wake
wake:
  ; ThreadPool_Schedule.
  %scheduled = call i1 @ask_pool(ptr %frame, i64 11, i64 40, ptr @help_and_linger, ptr %job)
  ret i1 %scheduled
end:
  ret i1 true
}

; Waking a thread can take longer than a small layer does, so a helper waits a moment for the next one.
; A mailbox is null while nobody waits there, points at the mailboxes while a helper does, and then holds its job.
@mailboxes = internal global [64 x ptr] zeroinitializer, align 64

; Replaces `old` in the first mailbox that holds it, and notes which one that is at `found`, unless that is null.
define internal i1 @swap_in_a_mailbox(ptr %old, ptr %new, ptr %found) {
begin:
  br label %look
look:
  %position = phi i64 [ 0, %begin ], [ %following, %next ]
  %mailbox = getelementptr ptr, ptr @mailboxes, i64 %position
  %content = load atomic ptr, ptr %mailbox monotonic, align 8
  %fits = icmp eq ptr %content, %old
  br i1 %fits, label %swap, label %next
swap:
  %outcome = cmpxchg ptr %mailbox, ptr %old, ptr %new acq_rel monotonic
  %swapped = extractvalue { ptr, i1 } %outcome, 1
  br i1 %swapped, label %succeed, label %next
next:
  %following = add i64 %position, 1
  %more = icmp ult i64 %following, 64
  br i1 %more, label %look, label %fail
succeed:
  %is.wanted = icmp ne ptr %found, null
  br i1 %is.wanted, label %note, label %end
note:
  store ptr %mailbox, ptr %found
  br label %end
end:
  ret i1 true
fail:
  ret i1 false
}

define internal ptr @help_and_linger(ptr %first) {
begin:
  %found = alloca ptr
  br label %work
work:
  %job = phi ptr [ %first, %begin ], [ %content, %take ]
  call ptr @help(ptr %job)
  %has.mailbox = call i1 @swap_in_a_mailbox(ptr null, ptr @mailboxes, ptr %found)
  br i1 %has.mailbox, label %wait, label %end
wait:
  %mailbox = load ptr, ptr %found
  %since = call i64 @nanoseconds()
  br label %poll
poll:
  %content = load atomic ptr, ptr %mailbox acquire, align 8
  %is.empty = icmp eq ptr %content, @mailboxes
  br i1 %is.empty, label %time, label %take
time:
  ; The thread that has the next job may be waiting for this very core.
  call i32 @sched_yield()
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %patient = icmp ult i64 %waited, 100000
  br i1 %patient, label %poll, label %leave
leave:
  %outcome = cmpxchg ptr %mailbox, ptr @mailboxes, ptr null monotonic monotonic
  %left = extractvalue { ptr, i1 } %outcome, 1
  br i1 %left, label %end, label %poll
take:
  store atomic ptr null, ptr %mailbox monotonic, align 8
  br label %work
end:
  ret ptr null
}

define internal i64 @nanoseconds() {
  %time = alloca { i64, i64 }
  call i32 @timespec_get(ptr %time, i32 1)
  %both = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %both, 0
  %fraction = extractvalue { i64, i64 } %both, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %fraction
  ret i64 %sum
}

define internal i1 @ask_pool(ptr %frame, i64 %function, i64 %size, ptr %first, ptr %second) {
  %context.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %error = call ptr @ask(ptr %frame, i64 %function, i64 %size, ptr %context, ptr %first, ptr %second)
  %succeeded = icmp eq ptr %error, null
  br i1 %succeeded, label %end, label %discard
discard:
  ; Error_Destroy.
  call ptr @ask(ptr %frame, i64 2, i64 24, ptr %error, ptr null, ptr null)
  br label %end
end:
  ret i1 %succeeded
}

define internal ptr @ask(ptr %frame, i64 %function, i64 %size, ptr %first, ptr %second, ptr %third) {
  %request = alloca %Request
  %with.size = insertvalue %Request zeroinitializer, i64 %size, 0
  %with.first = insertvalue %Request %with.size, ptr %first, 2
  %with.second = insertvalue %Request %with.first, ptr %second, 3
  %with.third = insertvalue %Request %with.second, ptr %third, 4
  store %Request %with.third, ptr %request
  %api.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %callee.at = getelementptr %Api, ptr %api, i32 0, i32 4, i64 %function
  %callee = load ptr, ptr %callee.at
  %answer = call ptr %callee(ptr %request)
  ret ptr %answer
}
