# Builds osc-ucx with cargo, from rust/ and the crates vendored there. Open MPI comes here after it has built libmpi.

EXTRA_DIST = rust

library = target/release/libosc_ucx.so
components = $(DESTDIR)$(pkglibdir)
# Notified access. They go beside mpi.h, where mpicc looks.
headers = osc_ucx_gpu.h osc_ucx_notify.h osc_ucx_notify.f90
mpix = libosc_ucx_mpix.so
mpix_source = $(srcdir)/rust/osc-ucx/mpix/osc_ucx_mpix.c

if OSC_UCXRS_REPLACES_STOCK
component = mca_osc_ucx.so
hook =
else
# The hook makes `--mca osc ucx` select the component, whose own name is ucxrs.
component = mca_osc_ucxrs.so
hook = mca_hook_ucxrs.so
endif

# cargo runs only after a change, so that `sudo make install` needs no Rust.
all-local: $(mpix)
	@if test ! -f $(library) || test ! -f built || \
	    test -n "`find $(srcdir)/rust $(top_builddir)/ompi/include/mpi.h Makefile -newer built`"; then \
	    $(MAKE) $(AM_MAKEFLAGS) run-cargo; \
	fi

$(mpix): $(mpix_source)
	$(CC) -O2 -fPIC -shared -Wl,-soname,$(mpix) -o $@ $(mpix_source) -ldl

# host/ shows the build tree to cargo as an installed Open MPI. The plus shares make's job slots with it.
.PHONY: run-cargo
run-cargo:
	@touch started
	@rm -rf host && $(MKDIR_P) host/lib
	@$(LN_S) $(abs_top_builddir)/ompi/include host/include
	@$(LN_S) $(abs_top_builddir)/ompi/.libs/lib$(OMPI_LIBMPI_NAME).so host/lib/libmpi.so
	+cd $(srcdir)/rust && $(osc_ucxrs_environment) OSC_UCX_WITH_OMPI=$(abs_builddir)/host \
	    "$(CARGO)" build --frozen --release -p osc-ucx --target-dir $(abs_builddir)/target
	@mv -f started built

# The component's run path names osc-ucx/mpi, for a process that has not loaded libmpi.
install-exec-local: all-local
	$(MKDIR_P) "$(components)/osc-ucx" "$(DESTDIR)$(libdir)"
	$(INSTALL_PROGRAM) $(mpix) "$(DESTDIR)$(libdir)"
	$(INSTALL_PROGRAM) $(library) "$(components)/$(component)"
	test -z "$(hook)" || ln -sf $(component) "$(components)/$(hook)"
	ln -sfn ../.. "$(components)/osc-ucx/mpi"

install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(includedir)" "$(DESTDIR)$(libdir)/pkgconfig"
	for file in $(headers); do $(INSTALL_DATA) $(srcdir)/rust/osc-ucx/include/$$file "$(DESTDIR)$(includedir)" || exit; done
	sed -e 's|-fPIC $${pcfiledir}/../mpix/osc_ucx_mpix.c|-L$(libdir) -Wl,-rpath,$(libdir) -losc_ucx_mpix|' \
	    -e 's|$${pcfiledir}|$(includedir)|' $(srcdir)/rust/osc-ucx/include/osc-ucx.pc >osc-ucx.pc
	$(INSTALL_DATA) osc-ucx.pc "$(DESTDIR)$(libdir)/pkgconfig"

uninstall-local:
	for file in $(headers); do rm -f "$(DESTDIR)$(includedir)/$$file"; done
	rm -f "$(DESTDIR)$(libdir)/pkgconfig/osc-ucx.pc" "$(DESTDIR)$(libdir)/$(mpix)"
	for file in $(hook) $(component) osc-ucx/mpi; do rm -f "$(components)/$$file"; done
	-rmdir "$(components)/osc-ucx"

clean-local:
	rm -rf target host built started osc-ucx.pc $(mpix)
