# Installing and packaging. See docs/install.md.

VERSION := $(shell sed -n 's/^.define RUNNEL_VERSION "\(.*\)"/\1/p' core/base/version.h)

PREFIX ?= /usr/local
ZSH_FOLDER ?= share/zsh/site-functions
ROOT = $(DESTDIR)$(PREFIX)

# Each entry is FROM:TO, with TO under PREFIX. The program prints the first list's, as `runnel help FROM`.
PRINTED_FILES = man:share/man/man1/runnel.1 bash:share/bash-completion/completions/runnel \
    zsh:$(ZSH_FOLDER)/_runnel fish:share/fish/vendor_completions.d/runnel.fish
EXAMPLES := $(addprefix packaging/,runnel.yaml kubernetes/sidecar.yaml prometheus/alerts.yaml grafana/dashboard.json)
COPIED_FILES = packaging/systemd/runnel.sysusers:lib/sysusers.d/runnel.conf \
    $(foreach file,$(EXAMPLES),$(file):share/doc/runnel/examples/$(notdir $(file))) \
    $(foreach file,LICENSE README.md CONTRIBUTING.md $(wildcard docs/*.md docs/images/*),$(file):share/doc/runnel/$(file))
SERVICE := lib/systemd/system/runnel.service

# PREFIX is written into the service's command line. Some shells hand a ~ to make as it is.
ODD_SIGNS := & | \ ' " %
OPEN := (
# make would read $HOME as its variable H, and OME.
bare_dollar = $(findstring $$,$(subst $$$(OPEN),,$(value $(1))))
ODD_PREFIX = $(strip $(filter-out /%,$(PREFIX)) $(word 2,x$(PREFIX)x) $(call bare_dollar,PREFIX) \
    $(foreach sign,$(ODD_SIGNS),$(findstring $(sign),$(PREFIX))))
ODD_DESTDIR = $(filter ~%,$(firstword $(DESTDIR)))$(findstring ',$(DESTDIR))$(call bare_dollar,DESTDIR)
CHECK_ROOT = $(if $(ODD_PREFIX),$(error PREFIX must be a full path with no space and none of $(ODD_SIGNS) $$. Write it out)) \
    $(if $(ODD_DESTDIR),$(error DESTDIR must not start with ~ or have ' or $$ in it. Write the path out))

.PHONY: install uninstall dist deb
install: $(OUT)/runnel
	$(CHECK_ROOT)
	$(PRINT) into '$(ROOT)'
	$(Q)install -D $< '$(ROOT)/bin/runnel'
	$(Q)set -e; for entry in $(COPIED_FILES); do install -D -m 644 "$${entry%:*}" '$(ROOT)'/"$${entry#*:}"; done
	$(Q)set -e; for entry in $(PRINTED_FILES); do \
	    install -D -m 644 /dev/null '$(ROOT)'/"$${entry#*:}"; \
	    $(EMULATOR) $< help "$${entry%:*}" >'$(ROOT)'/"$${entry#*:}"; \
	done
	$(Q)install -D -m 644 /dev/null '$(ROOT)/$(SERVICE)'
	$(Q)sed 's|@PREFIX@|$(PREFIX)|' packaging/systemd/runnel.service.in >'$(ROOT)/$(SERVICE)'

uninstall:
	$(CHECK_ROOT)
	$(PRINT) from '$(ROOT)'
	$(Q)set -e; for entry in bin/runnel $(SERVICE) $(PRINTED_FILES) $(COPIED_FILES); do rm -f '$(ROOT)'/"$${entry#*:}"; done
	$(Q)[ ! -d '$(ROOT)/share/doc/runnel' ] || find '$(ROOT)/share/doc/runnel' -type d -empty -delete

ARCHIVE := build/runnel-$(VERSION).tar.gz
dist:
	@[ -e .git ] || { echo "make dist packs the last commit, so run it in a git clone." >&2; exit 1; }
	@git diff --quiet HEAD || echo "Changes that are not committed stay out of the archive." >&2
	$(PRINT) pack $(ARCHIVE)
	@mkdir -p $(dir $(ARCHIVE))
	$(Q)git archive --prefix=runnel-$(VERSION)/ --output=$(ARCHIVE) HEAD

deb:
	@scripts/install-packages deb $(CROSS)
	@$(MAKE) $(IN_PARALLEL) all
	$(Q)RUNNEL_EMULATOR='$(EMULATOR)' packaging/make-deb $(VERSION) $(OUT) $(if $(CROSS),$(CROSS) $(SYSROOT))
