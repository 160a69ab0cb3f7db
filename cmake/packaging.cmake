# What `cmake --install` copies, and the Debian package that `cpack` makes of it.

include(GNUInstallDirs)
install(TARGETS fairgate)
install(FILES deploy/systemd/fairgate.service DESTINATION lib/systemd/system)
install(DIRECTORY deploy/examples deploy/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/fairgate)
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The fairgate maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "HTTP reverse proxy that decides who goes next")
set(CPACK_PACKAGE_DESCRIPTION "Kubernetes API Priority and Fairness, rate limits and token budgets,
in front of a kube-apiserver or of inference servers.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION httpd)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
