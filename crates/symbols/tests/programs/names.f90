! A call from each kind of Fortran procedure.
module marks
  interface
    subroutine mark(site) bind(c)
      use iso_c_binding
      integer(c_int), value :: site
    end subroutine
  end interface
end module

module mesh
  use marks
  private :: hidden
contains
  subroutine refine()
    call mark(1)
    call hidden()
  end subroutine
  subroutine hidden()
    call mark(2)
  end subroutine
end module

subroutine solve()
  use marks
  call mark(3)
end subroutine

program weather
  use mesh
  call refine()
  call solve()
  call mark(4)
  call nested()
contains
  subroutine nested()
    call mark(5)
  end subroutine
end program
