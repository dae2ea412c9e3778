! A module's array is still allocated at the end, as is normal in Fortran. A subroutine really loses 800 bytes.
module grid
    real(8), allocatable :: cells(:)
contains
    subroutine lose()
        real(8), pointer :: scratch(:)
        allocate(scratch(100))
        scratch = 1
        nullify(scratch)
    end subroutine
end module

program main
    use grid
    allocate(cells(100000))
    call lose()
    print *, size(cells)
end program
