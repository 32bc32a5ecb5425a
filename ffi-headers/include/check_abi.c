/* Compiles only if the generated header agrees with Open MPI's own. */
#include "ompi_config.h"

#include "ompi/mca/osc/osc.h"
#include "osc_ucx_abi.h"

#define SAME_SIZE(type) _Static_assert(sizeof(type) == sizeof(osc_ucx_##type), "size of " #type)
#define SAME_PLACE(type, theirs, ours) \
    _Static_assert(offsetof(type, theirs) == offsetof(osc_ucx_##type, ours), "offset of " #ours)
#define FIELD_TYPE(type, field) __typeof__(((type *)0)->field)
#define SAME_FIELD(type, field)     \
    SAME_PLACE(type, field, field); \
    _Static_assert(__builtin_types_compatible_p(FIELD_TYPE(type, field), FIELD_TYPE(osc_ucx_##type, field)), \
                   "type of " #field)
#define SAME_SLOT(slot) SAME_FIELD(ompi_osc_base_module_t, slot)

SAME_SIZE(mca_base_component_t);
SAME_PLACE(mca_base_component_t, mca_major_version, mca_version);
SAME_PLACE(mca_base_component_t, mca_project_name, mca_project_name);
SAME_PLACE(mca_base_component_t, mca_project_major_version, mca_project_version);
SAME_PLACE(mca_base_component_t, mca_type_name, mca_type_name);
SAME_PLACE(mca_base_component_t, mca_type_major_version, mca_type_version);
SAME_PLACE(mca_base_component_t, mca_component_name, mca_component_name);
SAME_PLACE(mca_base_component_t, mca_component_major_version, mca_component_version);
SAME_PLACE(mca_base_component_t, mca_query_component, mca_query_component);
SAME_FIELD(mca_base_component_t, mca_open_component);
SAME_FIELD(mca_base_component_t, mca_close_component);
SAME_FIELD(mca_base_component_t, mca_register_component_params);
SAME_FIELD(mca_base_component_t, mca_component_flags);

SAME_SIZE(mca_base_component_data_t);
SAME_SIZE(ompi_osc_base_component_t);
SAME_PLACE(ompi_osc_base_component_t, osc_data, osc_data);
SAME_FIELD(ompi_osc_base_component_t, osc_init);
#if OMPI_MAJOR_VERSION >= 6
typedef osc_ucx_ompi_osc_base_module_4_t osc_ucx_ompi_osc_base_module_t;
SAME_FIELD(ompi_osc_base_component_t, osc_query);
SAME_FIELD(ompi_osc_base_component_t, osc_select);
#else
typedef osc_ucx_ompi_osc_base_module_3_t osc_ucx_ompi_osc_base_module_t;
SAME_PLACE(ompi_osc_base_component_t, osc_query, osc_query);
SAME_PLACE(ompi_osc_base_component_t, osc_select, osc_select);
typedef int (*select_3)(struct ompi_win_t *, void **, size_t, int, struct ompi_communicator_t *, struct opal_info_t *,
                        int, int *);
_Static_assert(__builtin_types_compatible_p(ompi_osc_base_component_select_fn_t, select_3), "type of osc_select");
#endif
SAME_FIELD(ompi_osc_base_component_t, osc_finalize);

_Static_assert(sizeof(ompi_osc_base_module_t) <= sizeof(osc_ucx_ompi_osc_base_module_t), "room for every slot");
SAME_SLOT(osc_win_shared_query);
SAME_SLOT(osc_win_attach);
SAME_SLOT(osc_win_detach);
SAME_SLOT(osc_free);
SAME_SLOT(osc_put);
SAME_SLOT(osc_get);
SAME_SLOT(osc_accumulate);
SAME_SLOT(osc_compare_and_swap);
SAME_SLOT(osc_fetch_and_op);
SAME_SLOT(osc_get_accumulate);
SAME_SLOT(osc_rput);
SAME_SLOT(osc_rget);
SAME_SLOT(osc_raccumulate);
SAME_SLOT(osc_rget_accumulate);
SAME_SLOT(osc_fence);
SAME_SLOT(osc_start);
SAME_SLOT(osc_complete);
SAME_SLOT(osc_post);
SAME_SLOT(osc_wait);
SAME_SLOT(osc_test);
SAME_SLOT(osc_lock);
SAME_SLOT(osc_unlock);
SAME_SLOT(osc_lock_all);
SAME_SLOT(osc_unlock_all);
SAME_SLOT(osc_sync);
SAME_SLOT(osc_flush);
SAME_SLOT(osc_flush_all);
SAME_SLOT(osc_flush_local);
SAME_SLOT(osc_flush_local_all);
