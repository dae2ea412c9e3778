! memline's interface for Fortran 2008: traces, regions, arenas and sampling. memline.h has the contract.
!
! Compile this file with the program, since each compiler has its own form of module. Trailing blanks in a label are
! dropped. With -DMEMLINE_DISABLE here, every call does nothing and the library is not needed.
#ifdef MEMLINE_DISABLE
#define ENABLED !
#else
#define ENABLED
#endif
module memline
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: memline_trace_start, memline_trace_stop, memline_trace_read
  public :: memline_region_begin, memline_region_end, memline_region_record, memline_region_add_work
  public :: memline_regions_reset
  public :: memline_arena_create, memline_arena_destroy, memline_arena_reserve, memline_arena_release
  public :: memline_arena_alloc, memline_arena_free, memline_arena_free_range, memline_arena_reset
  public :: memline_sampling_start, memline_sampling_stop, memline_sampling_read

  integer(c_int), parameter, public :: memline_heap = 0, memline_mapped = 1, memline_device = 2, memline_pinned = 3, &
                                       memline_managed = 4, memline_registered = 5, memline_gpu = 6, memline_arena = 7, &
                                       memline_tensor = 8

  type, bind(C), public :: memline_trace_figures
    integer(c_int64_t) :: allocations = 0, frees = 0, allocated_bytes = 0, freed_bytes = 0, live_bytes = 0
    integer(c_int64_t) :: peak_bytes = 0
    integer(c_int) :: running = 0, complete = 0
  end type

  type, bind(C), public :: memline_series
    integer(c_int64_t) :: samples = 0, mean_bytes = 0, peak_bytes = 0
  end type

  type, bind(C), public :: memline_sampling_figures
    type(memline_series) :: rss, pool
  end type

  interface memline_region_add_work
    module procedure add_work_32, add_work_64
  end interface

  ! One more than the longest label, so that the library sees a longer one and warns.
  integer, parameter :: max_text = 4097

  abstract interface
    subroutine takes_nothing() bind(C)
    end subroutine
    integer(c_int) function gives_error() bind(C)
      import
    end function
    subroutine takes_label(label) bind(C)
      import
      character(kind=c_char), intent(in) :: label(*)
    end subroutine
    subroutine takes_arena(arena) bind(C)
      import
      type(c_ptr), value :: arena
    end subroutine
    subroutine takes_size(arena, size) bind(C)
      import
      type(c_ptr), value :: arena
      integer(c_size_t), value :: size
    end subroutine
  end interface

  procedure(gives_error), bind(C, name="memline_trace_start") :: c_trace_start
  procedure(gives_error), bind(C, name="memline_trace_stop") :: c_trace_stop
  procedure(takes_label), bind(C, name="memline_region_begin") :: c_region_begin
  procedure(takes_label), bind(C, name="memline_region_end") :: c_region_end
  procedure(takes_nothing), bind(C, name="memline_regions_reset") :: c_regions_reset
  procedure(takes_nothing), bind(C, name="memline_sampling_stop") :: c_sampling_stop
  procedure(takes_arena), bind(C, name="memline_arena_destroy") :: c_arena_destroy
  procedure(takes_arena), bind(C, name="memline_arena_reset") :: c_arena_reset
  procedure(takes_size), bind(C, name="memline_arena_reserve") :: c_arena_reserve
  procedure(takes_size), bind(C, name="memline_arena_release") :: c_arena_release

  interface
    integer(c_int) function c_trace_read(kind, figures, size) bind(C, name="memline_trace_read")
      import
      integer(c_int), value :: kind
      type(memline_trace_figures), intent(inout) :: figures
      integer(c_size_t), value :: size
    end function
    subroutine c_region_record(label, seconds) bind(C, name="memline_region_record")
      import
      character(kind=c_char), intent(in) :: label(*)
      real(c_double), value :: seconds
    end subroutine
    subroutine c_region_add_work(label, units) bind(C, name="memline_region_add_work")
      import
      character(kind=c_char), intent(in) :: label(*)
      integer(c_int64_t), value :: units
    end subroutine
    subroutine c_arena_create(arena, name) bind(C, name="memline_arena_create")
      import
      type(c_ptr), value :: arena
      character(kind=c_char), intent(in) :: name(*)
    end subroutine
    subroutine c_arena_alloc(arena, block, size) bind(C, name="memline_arena_alloc")
      import
      type(c_ptr), value :: arena, block
      integer(c_size_t), value :: size
    end subroutine
    subroutine c_arena_free(arena, block) bind(C, name="memline_arena_free")
      import
      type(c_ptr), value :: arena, block
    end subroutine
    subroutine c_arena_free_range(arena, start, size) bind(C, name="memline_arena_free_range")
      import
      type(c_ptr), value :: arena, start
      integer(c_size_t), value :: size
    end subroutine
    integer(c_int) function c_sampling_read(figures, size) bind(C, name="memline_sampling_read")
      import
      type(memline_sampling_figures), intent(inout) :: figures
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_sampling_start(group, summary, seconds) bind(C, name="memline_sampling_start")
      import
      type(c_ptr), value :: group, summary
      real(c_double), value :: seconds
    end function
  end interface

contains

  ! `trim(text) // c_null_char` would allocate, and so show in the figures.
  pure recursive subroutine terminate(text, buffer)
    character(*), intent(in) :: text
    character(kind=c_char), intent(out) :: buffer(max_text + 1)
    integer :: place, length
    length = min(len_trim(text), max_text)
    do place = 1, length
      buffer(place) = text(place:place)
    end do
    buffer(length + 1) = c_null_char
  end subroutine

  recursive subroutine memline_trace_start(error)
    integer, intent(out), optional :: error
    integer :: result
    result = 0
    ENABLED result = c_trace_start()
    if (present(error)) error = result
  end subroutine

  recursive subroutine memline_trace_stop(error)
    integer, intent(out), optional :: error
    integer :: result
    result = 0
    ENABLED result = c_trace_stop()
    if (present(error)) error = result
  end subroutine

  ! On an error all the figures are 0, `complete` too.
  recursive function memline_trace_read(kind) result(figures)
    integer(c_int), intent(in) :: kind
    type(memline_trace_figures) :: figures
    figures = memline_trace_figures()
    ENABLED if (c_trace_read(kind, figures, c_sizeof(figures)) /= 0) figures = memline_trace_figures()
  end function

  recursive subroutine memline_region_begin(label)
    character(*), intent(in) :: label
    ENABLED character(kind=c_char) :: text(max_text + 1)
    ENABLED call terminate(label, text)
    ENABLED call c_region_begin(text)
  end subroutine

  recursive subroutine memline_region_end(label)
    character(*), intent(in) :: label
    ENABLED character(kind=c_char) :: text(max_text + 1)
    ENABLED call terminate(label, text)
    ENABLED call c_region_end(text)
  end subroutine

  recursive subroutine memline_region_record(label, seconds)
    character(*), intent(in) :: label
    real(c_double), intent(in) :: seconds
    ENABLED character(kind=c_char) :: text(max_text + 1)
    ENABLED call terminate(label, text)
    ENABLED call c_region_record(text, seconds)
  end subroutine

  ! Fortran has no unsigned integers. A negative number adds nothing.
  recursive subroutine add_work_64(label, units)
    character(*), intent(in) :: label
    integer(c_int64_t), intent(in) :: units
    ENABLED character(kind=c_char) :: text(max_text + 1)
    ENABLED call terminate(label, text)
    ENABLED call c_region_add_work(text, max(units, 0_c_int64_t))
  end subroutine

  recursive subroutine add_work_32(label, units)
    character(*), intent(in) :: label
    integer(c_int32_t), intent(in) :: units
    call add_work_64(label, int(units, c_int64_t))
  end subroutine

  recursive subroutine memline_regions_reset()
    ENABLED call c_regions_reset()
  end subroutine

  recursive subroutine memline_arena_create(arena, name)
    type(c_ptr), intent(in) :: arena
    character(*), intent(in) :: name
    ENABLED character(kind=c_char) :: text(max_text + 1)
    ENABLED call terminate(name, text)
    ENABLED call c_arena_create(arena, text)
  end subroutine

  recursive subroutine memline_arena_destroy(arena)
    type(c_ptr), intent(in) :: arena
    ENABLED call c_arena_destroy(arena)
  end subroutine

  recursive subroutine memline_arena_reserve(arena, size)
    type(c_ptr), intent(in) :: arena
    integer(c_size_t), intent(in) :: size
    ENABLED call c_arena_reserve(arena, size)
  end subroutine

  recursive subroutine memline_arena_release(arena, size)
    type(c_ptr), intent(in) :: arena
    integer(c_size_t), intent(in) :: size
    ENABLED call c_arena_release(arena, size)
  end subroutine

  recursive subroutine memline_arena_alloc(arena, block, size)
    type(c_ptr), intent(in) :: arena, block
    integer(c_size_t), intent(in) :: size
    ENABLED call c_arena_alloc(arena, block, size)
  end subroutine

  recursive subroutine memline_arena_free(arena, block)
    type(c_ptr), intent(in) :: arena, block
    ENABLED call c_arena_free(arena, block)
  end subroutine

  recursive subroutine memline_arena_free_range(arena, start, size)
    type(c_ptr), intent(in) :: arena, start
    integer(c_size_t), intent(in) :: size
    ENABLED call c_arena_free_range(arena, start, size)
  end subroutine

  recursive subroutine memline_arena_reset(arena)
    type(c_ptr), intent(in) :: arena
    ENABLED call c_arena_reset(arena)
  end subroutine

  recursive subroutine memline_sampling_start(pool_group, pool_summary, interval_seconds, error)
    character(*), intent(in), optional :: pool_group, pool_summary
    real(c_double), intent(in), optional :: interval_seconds
    integer, intent(out), optional :: error
    character(kind=c_char), target :: group(max_text + 1), summary(max_text + 1)
    type(c_ptr) :: group_pointer, summary_pointer
    real(c_double) :: seconds
    integer :: result
    group_pointer = c_null_ptr
    summary_pointer = c_null_ptr
    seconds = 0
    result = 0
    if (present(pool_group)) then
      call terminate(pool_group, group)
      group_pointer = c_loc(group)
    end if
    if (present(pool_summary)) then
      call terminate(pool_summary, summary)
      summary_pointer = c_loc(summary)
    end if
    if (present(interval_seconds)) seconds = interval_seconds
    ENABLED result = c_sampling_start(group_pointer, summary_pointer, seconds)
    if (present(error)) error = result
  end subroutine

  recursive subroutine memline_sampling_stop()
    ENABLED call c_sampling_stop()
  end subroutine

  ! On an error all the figures are 0.
  recursive function memline_sampling_read() result(figures)
    type(memline_sampling_figures) :: figures
    type(memline_series) :: none
    figures = memline_sampling_figures(none, none)
    ENABLED if (c_sampling_read(figures, c_sizeof(figures)) /= 0) figures = memline_sampling_figures(none, none)
  end function

end module
